import { join } from "node:path";
import { dated, line, spoken } from "../bridge.mjs";

const CALM = { valence: 0, arousal: 0, dominance: 0 };
const TRAITS = ["honesty", "emotionality", "extraversion", "agreeableness", "conscientiousness", "openness"];

export async function open({ folder, namespace, settings }, load) {
  // Without this driver AgentOS falls back, unasked, from BM25 to counting substrings.
  const { default: Database } = await load("better-sqlite3");
  new Database(":memory:").close();

  const build = settings.mode === "hybrid" ? hybrid : standalone;
  const memory = await build(join(folder, "brain.sqlite"), namespace, settings, load);
  // Not in tags, which are searched. Equal texts may share one trace.
  const sources = new Map();
  return {
    async add(session) {
      for (const turn of spoken(session)) {
        const { id } = await memory.remember(dated(line(turn), session.date), turn.meta);
        sources.set(id, [...(sources.get(id) ?? []), turn.id]);
      }
    },
    async recall({ query, k }) {
      const hits = await memory.recall(query, k);
      return hits.map(({ trace, score }) => ({ text: trace.content, source_ids: sources.get(trace.id), score }));
    },
    close: memory.close,
  };
}

async function standalone(path, namespace, settings, load) {
  const { Memory } = await load("@framers/agentos/memory");
  const memory = await Memory.createSqlite({ path });
  return {
    remember: (text, { importance }) => memory.remember(text, { importance }),
    recall: (query, limit) => memory.recall(query, { limit }),
    close: () => memory.close(),
  };
}

// The parts and settings of its makers' benchmark: neutral traits, and no background consolidation.
async function hybrid(path, agentId, settings, load) {
  const { Brain, CognitiveMemoryManager, HybridRetriever, SqlKnowledgeGraph } = await load("@framers/agentos/memory");
  const { InMemoryVectorStore } = await load("@framers/agentos/cognition/rag/vector_stores/InMemoryVectorStore");
  const { InMemoryWorkingMemory } = await load("@framers/agentos/cognition/substrate/memory/InMemoryWorkingMemory");
  const brain = await Brain.openSqlite(path);
  const parts = {
    knowledgeGraph: new SqlKnowledgeGraph(brain),
    vectorStore: new InMemoryVectorStore(),
    workingMemory: new InMemoryWorkingMemory(),
  };
  await parts.knowledgeGraph.initialize();
  await parts.vectorStore.initialize({ id: agentId, type: "in_memory", similarityMetric: "cosine" });
  await parts.workingMemory.initialize(agentId);
  const manager = new CognitiveMemoryManager();
  await manager.initialize({
    ...parts,
    agentId,
    brain,
    embeddingManager: { generateEmbeddings: ({ texts }) => embed(settings.embedder, [texts].flat()) },
    traits: Object.fromEntries(TRAITS.map((trait) => [trait, 0.5])),
    moodProvider: () => CALM,
    featureDetectionStrategy: "keyword",
    consolidation: { enabled: false },
  });
  const retriever = new HybridRetriever({ memoryStore: manager.getStore() });
  return {
    async remember(text) {
      const trace = await manager.encode(text, CALM, "neutral");
      retriever.bm25.addDocument(trace.id, text);
      return trace;
    },
    async recall(query, k) {
      // Its benchmark asks for three times k, and keeps the first k.
      const scope = { scope: "user", scopeId: agentId };
      const { retrieved } = await retriever.retrieve(query, CALM, scope, { recallTopK: 3 * k });
      return retrieved.slice(0, k).map((trace) => ({ trace }));
    },
    close: () => brain.close(),
  };
}

async function embed(model, input) {
  const reply = await fetch(`${process.env.OPENAI_BASE_URL}/embeddings`, {
    method: "POST",
    headers: { Authorization: `Bearer ${process.env.OPENAI_API_KEY}` },
    body: JSON.stringify({ model, input }),
  });
  if (!reply.ok) throw new Error(await reply.text());
  return { embeddings: (await reply.json()).data.map((row) => row.embedding) };
}
