import { join } from "node:path";
import { dated, line, spoken } from "../bridge.mjs";

export async function open({ folder, namespace, settings }, load) {
  const { Memory } = await load("@mastra/memory");
  const { LibSQLStore } = await load("@mastra/libsql");
  const { OPENAI_BASE_URL: url, OPENAI_API_KEY: apiKey } = process.env;
  const storage = new LibSQLStore({ id: namespace, url: `file:${join(folder, "mastra.db")}` });
  const observationalMemory = {
    model: { id: `recallboard/${settings.llm}`, url, apiKey },
    observation: { bufferTokens: false, messageTokens: settings.observe_at },
    reflection: { observationTokens: settings.reflect_at },
  };
  const memory = new Memory({ storage, options: { observationalMemory } });
  const thread = { threadId: namespace, resourceId: namespace };
  await memory.createThread(thread);
  const engine = await memory.omEngine;
  let latest = -Infinity;

  return {
    async add(session) {
      // It orders messages by time, and skips any that is older than its last observation.
      // A late session therefore takes the next free moment, with its true date in the text.
      const stated = session.date ? Date.parse(session.date) : Date.now();
      const late = stated < latest - 60_000;
      const messages = spoken(session).map((turn) => {
        latest = Math.max(latest + 1, stated);
        const text = dated(line(turn), late ? session.date : null);
        return {
          ...thread,
          id: turn.id,
          role: turn.role === "assistant" ? "assistant" : "user",
          createdAt: new Date(latest),
          content: { format: 2, parts: [{ type: "text", text }] },
        };
      });
      if (!messages.length) return;
      await memory.saveMessages({ messages });
      await engine.observe({ ...thread, force: settings.force });
    },
    // What Mastra puts before an agent: its observations, then the messages not yet observed.
    async recall({ date }) {
      const currentDate = date ? new Date(date) : undefined;
      const observations = await engine.buildContextSystemMessage({ ...thread, currentDate });
      const { messages } = await memory.getContext(thread);
      const recent = messages.flatMap(({ content, createdAt }) =>
        content.parts
          .filter((part) => part.type === "text")
          .map((part) => dated(part.text, new Date(createdAt).toISOString())),
      );
      const text = [observations, ...recent].filter(Boolean).join("\n");
      return text ? [{ text }] : [];
    },
    close: () => storage.close?.(),
  };
}
