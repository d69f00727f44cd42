import { join } from "node:path";
import { dated, line, spoken } from "../bridge.mjs";

export async function open({ folder }, load) {
  // Without this driver AgentOS falls back, unasked, from BM25 to counting substrings.
  const { default: Database } = await load("better-sqlite3");
  new Database(":memory:").close();

  const { Memory } = await load("@framers/agentos/memory");
  const memory = await Memory.createSqlite({ path: join(folder, "brain.sqlite") });
  // Not in tags, which are searched. Equal texts share one trace.
  const sources = new Map();
  return {
    async add(session) {
      for (const turn of spoken(session)) {
        const { importance } = turn.meta;
        const { id } = await memory.remember(dated(line(turn), session.date), { importance });
        sources.set(id, [...(sources.get(id) ?? []), turn.id]);
      }
    },
    async recall({ query, k }) {
      const hits = await memory.recall(query, { limit: k });
      return hits.map(({ trace, score }) => ({
        text: trace.content,
        source_ids: sources.get(trace.id),
        score,
      }));
    },
    close: () => memory.close(),
  };
}
