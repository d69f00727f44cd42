// Serves one memory over JSON lines. A system module exports `open(request, load)`, which
// returns `add(session)`, `recall(request)` and `close()`.
import { Console } from "node:console";
import { createInterface } from "node:readline";

export async function serve(systemUrl, load) {
  globalThis.console = new Console(process.stderr); // Standard output carries only replies.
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
