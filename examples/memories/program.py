"""A memory as a program: a JSON request on each line of input, a JSON reply on each of output.

recallboard check-memory program --set command="python examples/memories/program.py"
"""

import json
import re
import sys

stored = []


def words(text):
    return set(re.findall(r"\w+", text.lower()))


def add(request):
    session = request["session"]
    for turn in session["turns"]:
        text = f"{turn['speaker']}: {turn['text']}"
        stored.append({"text": text, "source_ids": [turn["id"]], "date": session["date"]})
    return {}


def recall(request):
    asked = words(request["query"])
    ranked = sorted(stored, key=lambda item: len(asked & words(item["text"])), reverse=True)
    return {"results": ranked[: request["k"]]}


handlers = {"open": lambda request: {"version": "1.0"}, "add": add, "recall": recall}

# Each history gets a process of its own. When the input ends, clean up and exit.
for line in sys.stdin:
    request = json.loads(line)
    print(json.dumps(handlers[request["op"]](request)), flush=True)
