"""Serves a small real chat model on loopback while a command runs.

    python scripts/local_model.py COMMAND…

The command finds the server in OPENAI_BASE_URL and the model under the name `smollm2`.
LOCAL_MODEL=smollm2-1.7b serves the larger model under that name instead.

The server is Ollama. LOCAL_SERVER=llama.cpp builds that for this processor, with a C++ compiler,
and serves Q4_0 weights on LOCAL_MODEL_THREADS threads, which is quicker on long prompts.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import snapshot_download

# Name → repository, and quantisation under Ollama.
MODELS = {
    "smollm2": ("HuggingFaceTB/SmolLM2-360M-Instruct", "q8_0"),
    "smollm2-1.7b": ("HuggingFaceTB/SmolLM2-1.7B-Instruct", "q4_K_M"),
}
NAME = os.environ.get("LOCAL_MODEL", "smollm2")
TOOLS = Path(os.environ.get("RECALLBOARD_TOOLS", ".tools")).absolute()
# ChatML. Ollama refuses a request with tools unless the template has a place for them.
CHATML = '''TEMPLATE """{{ if .Tools }}<|im_start|>system
Call these functions by writing <tool_call>{"name": NAME, "arguments": {...}}</tool_call>
{{ range .Tools }}{{ .Function }}
{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls -}}
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{- end }}</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
PARAMETER num_ctx 8192
'''
QUANTISE = """
import sys, llama_cpp
settings = llama_cpp.llama_model_quantize_default_params()
settings.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
sys.exit(llama_cpp.llama_model_quantize(sys.argv[1].encode(), sys.argv[2].encode(), settings))
"""


def find_ollama() -> str:
    own = TOOLS / "ollama" / "bin" / "ollama"
    if found := shutil.which("ollama") or shutil.which(own):
        return found
    if not shutil.which("micromamba"):
        sys.exit("Install Ollama, or micromamba so that it can be fetched from conda-forge.")
    create = ["micromamba", "create", "-y", "-p", str(own.parent.parent), "-c", "conda-forge"]
    subprocess.run([*create, "ollama=*=cpu*"], check=True)
    return str(own)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def serving(command: list[str], port: int) -> Iterator[None]:
    log = TOOLS / f"server-{port}.log"
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            while True:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                if server.poll() is not None:
                    sys.exit(f"The server did not start. See {log}.")
                time.sleep(0.3)
            yield
        finally:
            server.terminate()


@contextmanager
def ollama_with_model(port: int, name: str, *create_flags: str) -> Iterator[str]:
    """Yields the model's file, which Ollama converts from the published weights."""
    ollama = find_ollama()
    os.environ["OLLAMA_HOST"] = f"127.0.0.1:{port}"
    os.environ["OLLAMA_NO_CLOUD"] = "1"
    os.environ["OLLAMA_MODELS"] = str(TOOLS / "ollama-models")
    with serving([ollama, "serve"], port):
        if f"{name}:" not in subprocess.check_output([ollama, "list"], text=True):
            wanted = ["model.safetensors", "config.json", "tokenizer*.json", "special_*.json"]
            snapshot_download(MODELS[NAME][0], local_dir=TOOLS / NAME, allow_patterns=wanted)
            modelfile = TOOLS / "Modelfile"
            modelfile.write_text(f"FROM {TOOLS / NAME}\n{CHATML}")
            subprocess.run([ollama, "create", name, *create_flags, "-f", modelfile], check=True)
        described = subprocess.check_output([ollama, "show", "--modelfile", name], text=True)
        yield re.findall("^FROM (.*)", described, re.MULTILINE)[0]


def llama_cpp_command(port: int) -> list[str]:
    home, model = TOOLS / "llama-cpp", TOOLS / f"{NAME}.q4_0.gguf"
    python = str(home / "bin" / "python")
    if not model.exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        install = [python, "-m", "pip", "install", "llama-cpp-python[server]==0.3.16"]
        subprocess.run(install, check=True)
        partial = model.with_suffix(".part")
        with ollama_with_model(free_port(), f"{NAME}-whole") as whole:
            subprocess.run([python, "-c", QUANTISE, whole, partial], check=True)
        partial.replace(model)
    threads = os.environ.get("LOCAL_MODEL_THREADS", os.cpu_count())
    settings = {
        "model": model,
        "model_alias": NAME,
        # Ollama's conversion names no rule for splitting text, and the default breaks up "it's".
        "kv_overrides": "tokenizer.ggml.pre=str:smollm",
        "host": "127.0.0.1",
        "port": port,
        "n_threads": threads,
        "n_threads_batch": threads,
        "last_n_tokens_size": 0,  # No penalty on repeated words, since answers copy their source.
        "logits_all": False,
        "interrupt_requests": False,
    }
    return [python, "-m", "llama_cpp.server", *(f"--{k}={v}" for k, v in settings.items())]


def main(command: list[str]) -> int:
    if NAME not in MODELS:
        sys.exit(f"LOCAL_MODEL must be one of: {', '.join(MODELS)}.")
    TOOLS.mkdir(exist_ok=True)
    port = int(os.environ.get("LOCAL_MODEL_PORT") or free_port())
    os.environ |= {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", "OPENAI_API_KEY": "none"}
    if os.environ.get("LOCAL_SERVER") == "llama.cpp":
        with serving(llama_cpp_command(port), port):
            return subprocess.run(command).returncode
    with ollama_with_model(port, NAME, "-q", MODELS[NAME][1]):
        return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
