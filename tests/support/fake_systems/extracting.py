"""A faultless model for LangMem and Cognee: it answers in the shape that each asks for."""

import json
import re

from tests.support.fake_openai import completion


def extract(request):
    if request.path.endswith("/embeddings") or request.is_preflight:
        return None
    if request.body.get("tools"):
        session = re.search(r"<session_[\w-]+>(.*)</session_", request.prompt, re.DOTALL)[1]
        calls = [
            {
                "id": f"call{number}",
                "type": "function",
                "function": {"name": "Memory", "arguments": json.dumps({"content": said})},
            }
            for number, said in enumerate(re.findall(r"^\[\d{4}-.*", session, re.MULTILINE))
        ]
        return completion(request, None, finish_reason="tool_calls", tool_calls=calls)
    text = request.body["messages"][-1]["content"]
    people = [
        {"id": name, "name": name, "type": "Person", "description": "Spoke here."}
        for name in set(re.findall(r"^(\w+): ", text, re.M))
    ]
    # Cognee ranks a chunk by its summary too.
    summary = " ".join(dict.fromkeys(text.split(". ")))
    return json.dumps({"nodes": people, "edges": [], "summary": summary, "description": "A chat."})
