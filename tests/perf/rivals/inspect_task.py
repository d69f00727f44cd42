"""The same calls through Inspect AI, in its own environment: `inspect_task.py URL PROMPTS.json`."""

import json
import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.scorer import model_graded_qa
from inspect_ai.solver import generate

if __name__ == "__main__":
    prompts = json.loads(Path(sys.argv[2]).read_text())
    task = inspect_ai.Task(
        dataset=[Sample(input=prompt, target="gold") for prompt in prompts],
        solver=generate(),
        scorer=model_graded_qa(instructions="Reply yes or no.", grade_pattern="(yes|no)"),
    )
    (log,) = inspect_ai.eval(
        task,
        model="openai-api/local/writer",
        model_base_url=sys.argv[1],
        max_connections=64,
        display="none",
    )
    if log.status != "success":
        sys.exit(log.error.traceback if log.error else log.status)
