"""The training loop, and how published verdicts are sampled for it."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean

import torch
from judge_training.network import Weights, is_trained, logits, padded_length
from judge_training.verdicts import Example, holds_key
from judge_training.wording import reworded
from tokenizers import Tokenizer
from torch.nn import functional

from recallboard_runner.judges.local import token_ids

BATCH_TOKENS = 1700
# Examples that are trained on in one batch. Two with one label are also pulled to one score.
Group = Sequence[Example]


def sampled(given: Iterable[Example], share: float, generator: random.Random) -> list[Group]:
    """Fewer of the long and the obvious ones. Half are reworded, some beside their plain form."""
    groups: list[Group] = []
    for each in given:
        chance = share * (0.35 if each.label == 1 and holds_key(each) else 1)
        if each.source == "longmemeval" or each.system == "fid":
            chance *= 1.6
        elif len(each.answer.split()) > 60:
            chance *= 0.45
        if generator.random() > chance:
            continue
        if each.source == "evouna":
            joiner = generator.choice(["/", " / ", " | ", " | ", " or ", "; "])
            each = replace(each, key=(each.key or "").replace("/", joiner))
        other = replace(each, answer=reworded(each.question, each.answer, generator))
        way = generator.random()
        is_short = len(each.answer.split()) < 30
        groups.append(
            [each, other] if way < 0.3 and is_short else [other] if way < 0.45 else [each]
        )
    return groups


def head_weights(each: Example) -> tuple[float, float]:
    """For the strict output and the generous one, which imitates LoCoMo's published judges."""
    if each.source == "locomo":
        may_be_lenient = each.label > 0 and each.category in ("1", "2") and not holds_key(each)
        return 0 if may_be_lenient else 0.4, 1
    if each.source in ("evouna", "longmemeval"):
        return 1, 0.3
    return {"strict": (1, 0), "vague": (0.5, 1)}.get(each.source, (1, 1))


def train(
    weights: Weights,
    tokenizer: Tokenizer,
    groups: Sequence[Group],
    rates: Sequence[float],
    generator: random.Random,
    checkpoint: Callable[[], None],
) -> None:
    """One pass. The learning rate warms up, and falls from the first of `rates` to the second."""
    # Few distinct shapes, since the CPU's kernels are compiled for each.
    by_length: dict[int, list[list[tuple[list[list[int]], Group]]]] = defaultdict(lambda: [[]])
    for group in generator.sample(groups, len(groups)):
        room = generator.choice([96, 96, 128, 192])
        rows = [token_ids(tokenizer, e.question, e.key, e.answer, room) for e in group]
        length = padded_length(rows)
        if (
            sum(len(each) for each, _ in by_length[length][-1]) + len(rows)
        ) * length > BATCH_TOKENS:
            by_length[length].append([])
        by_length[length][-1].append((rows, group))
    batches = [batch for alike in by_length.values() for batch in alike if batch]
    generator.shuffle(batches)
    trained = [value.requires_grad_() for name, value in weights.items() if is_trained(name)]
    optimiser = torch.optim.AdamW(trained, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    print(f"{sum(map(len, groups)):,} examples in {len(batches):,} batches", flush=True)
    losses = []
    for step, batch in enumerate(batches, 1):
        rate = rates[0] + (rates[1] - rates[0]) * step / len(batches)
        optimiser.param_groups[0]["lr"] = rate * min(step / 40, 1)
        scores = logits(weights, [row for rows, _ in batch for row in rows])
        loss = _loss(scores, [group for _, group in batch])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 2.0)
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
        if step % 100 == 0 or step == len(batches):
            print(
                f"{step}: loss {fmean(losses[-100:]):.3f}, {time.process_time():.0f} s", flush=True
            )
            checkpoint()


def _loss(scores: torch.Tensor, groups: Sequence[Group]) -> torch.Tensor:
    examples = [each for group in groups for each in group]
    labels = torch.tensor([[0.01 + 0.98 * each.label] * 2 for each in examples])
    weight = torch.tensor([head_weights(each) for each in examples])
    loss = functional.binary_cross_entropy_with_logits(scores, labels, weight, reduction="sum")
    for group, own in zip(groups, scores.split([len(each) for each in groups]), strict=True):
        if len(group) == 2 and group[0].label == group[1].label:
            loss = loss + 0.3 * functional.smooth_l1_loss(own[0], own[1], reduction="sum")
    return loss / 40
