// Serves one memory over JSON lines. A system module exports `open(request, load)`, which
// returns `add(session)`, `recall(request)` and `close()`.
import { Console } from "node:console";
import { createInterface } from "node:readline";

// Node gives up on a reply after five minutes and a local model can take longer, so the
// run's own timeout is left to decide.
async function waitForSlowReplies() {
  await fetch("data:,");
  const dispatcher = Symbol.for("undici.globalDispatcher.1");
  const Agent = globalThis[dispatcher].constructor;
  globalThis[dispatcher] = new Agent({ headersTimeout: 0, bodyTimeout: 0 });
}

export async function serve(systemUrl, load) {
  globalThis.console = new Console(process.stderr); // Standard output carries only replies.
  await waitForSlowReplies();
  const system = await import(systemUrl);
  let memory;
  const handlers = {
    open: async (request) => void (memory = await system.open(request, load)),
    add: async ({ session }) => void (await memory.add(session)),
    recall: async (request) => ({ results: await memory.recall(request) }),
  };
  for await (const line of createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    const reply = await handlers[request.op](request).catch((error) => ({ error: String(error) }));
    process.stdout.write(`${JSON.stringify(reply ?? {})}\n`);
  }
  await memory?.close();
  process.exit(0);
}

export const spoken = (session) => session.turns.filter((turn) => turn.text.trim());
export const line = (turn) => (turn.speaker ? `${turn.speaker}: ${turn.text}` : turn.text);
export const dated = (text, date) => (date ? `[${date.slice(0, 16).replace("T", " ")}] ${text}` : text);
