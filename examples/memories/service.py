"""A tiny memory service for service.toml to describe. Usage: python service.py [PORT]"""

import json
import re
import sys
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

memories = defaultdict(list)


def words(text):
    return set(re.findall(r"\w+", text.lower()))


def search(user, query, limit):
    hits = [item | {"score": len(words(query) & words(item["content"]))} for item in memories[user]]
    return sorted(hits, key=lambda hit: hit["score"], reverse=True)[:limit]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        _, _, user, action = self.path.split("/")
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if action == "memories":
            memories[user].append(body)
            self.reply({})
        else:
            self.reply({"hits": search(user, body["query"], body["limit"])})

    def do_DELETE(self):
        memories.pop(self.path.split("/")[2], None)
        self.reply({})

    def reply(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8750), Handler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
