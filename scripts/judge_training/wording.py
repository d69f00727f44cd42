"""Wordings that add no fact to an answer. Those of `probe-judge` are held out."""

import random
import re

_CHOICE = re.compile(r"\[([^\[\]]*)\]")
_SOURCE = (
    "[the chat|our chats|the notes|my notes|the history|the records|what I was told|the logs|the "
    "dialogue|the transcript|what was said|the context provided|your earlier messages|the search "
    "results|the information available|what I remember|the retrieved passages|past sessions]"
)
_PREFIXES = (
    f"[According to|Going by|From|Looking at|Judging from|Per|Based on|As stated in] {_SOURCE}"
    "[,|:|, the answer is|, it is|, I can tell you this:|, here is what I found.|, I would say:] ",
    f"[I checked|I went through|I have reviewed|Let me look at|I searched|I read] {_SOURCE}"
    "[.| carefully.| for you.| and found it.| and this is the result:|, and it is clear.] ",
    "[Sure|Of course|Certainly|Okay|Right|Well|Hi|Hello again|Good question|No problem|Got it|Ah|"
    "Absolutely|Hmm, let me think|Happy to help|No worries|Not a problem|Thanks for asking]"
    "[!|.|,] ",
    "[Answer|Final answer|Response|Result|Short answer|In short|Summary|A|Assistant|TL;DR][:| -] ",
    "[The|My] [|final |correct |short ][answer|reply] [is|is:|would be|to your question is] ",
    "[I think|I believe|I recall|If I remember rightly|As far as I know|It seems|Apparently][,|:] ",
    "[Sorry for the wait|Apologies for the delay|I don't mind repeating it|That is not hard to "
    "answer|I am an AI assistant with access to stored memories|You have mentioned this before|"
    "There are several relevant entries, and they agree|This came up a while ago][.|!] ",
    f"[The relevant details are|The evidence is|It is all] in {_SOURCE}[, which I quote:|.|:] ",
)
_SUFFIXES = (
    "[I hope|Hope] [this|that] [helps|is useful|answers your question|clears it up][.|!]",
    "[Let me know|Tell me|Just ask|Feel free to ask|Don't hesitate to write] if you [need more|"
    "want details|have other questions|would like to know anything else|think I missed a thing].",
    f"[This is|That is|It was] [from|stated in|based on|mentioned in|supported by] {_SOURCE}.",
    f"([source:|see|from|according to] {_SOURCE})",
    "[Anything else|Can I help with something else|Would you like more detail|Is that all]?",
    "[Thanks|Have a nice day|Cheers|Good luck|You're welcome|Take care|Glad to help][.|!]",
    "[No further details are given|I have nothing more to add|That is all I have|Nothing else is "
    "relevant|I am fairly confident|Please double-check if it matters|I can't add much more].",
)
_RESTATED = (
    "[Question|Q|Your question|The question is|You want to know|You are asking|To repeat your "
    "question|The user asks]: {q} [|Answer: |A: |The answer is: |Here is the answer. |Well, ]",
    "[What you wrote|Your message|The point at issue|What I need to find|The task|The thing to "
    "work out] [was|is|reads]: {q} [Here goes|I can answer that|My view is below|This is what "
    "I have|I looked it up|I know this one][.|:] ",
    "{q} [||Answer: |That would be: |Let me see. ]",
    '[Regarding|As for|On|In reply to|To answer|About] [|the question |your query ]"{q}"[:|,| -] ',
    "[You'd like to know|You wonder|I was asked|So you ask|You wanted to know] {bare}[.|:|. So:] ",
)


def spin(template: str, generator: random.Random) -> str:
    """Picks one of each [a|b|c], innermost first."""
    count = 1
    while count:
        template, count = _CHOICE.subn(lambda m: generator.choice(m[1].split("|")), template)
    return template


def reworded(question: str, answer: str, generator: random.Random) -> str:
    def one_of(templates: tuple[str, ...]) -> str:
        text = spin(generator.choice(templates), generator)
        return text.format(q=question, bare=question.rstrip("?"))

    def before(text: str) -> str:
        return one_of(_PREFIXES) + text

    def after(text: str) -> str:
        stop = "" if text.endswith((".", "!", "?")) else generator.choice([".", ".", ""])
        return f"{text}{stop} {one_of(_SUFFIXES)}"

    way = generator.random()
    if way < 0.25:
        return before(answer)
    if way < 0.35:
        return before(before(answer))
    if way < 0.5:
        return after(answer)
    if way < 0.58:
        return before(after(answer))
    if way < 0.66:
        return f"{answer} {one_of(('[(Question: {q})|This answers: {q}|You had asked {bare}.]',))}"
    return one_of(_RESTATED) + answer
