"""Finds a gold answer in a response, in any script, without losing a sign, a letter or a mark."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

import Stemmer

from recallboard_runner.contracts import Capabilities, Models
from recallboard_runner.contracts.benchmark import Benchmark, Case, Gold, Response, Verdict
from recallboard_runner.words import MARKS, UNSPACED, fold
from recallboard_store.errors import InputError

_HAN_NUMERALS = "〇零一二两兩三四五六七八九十百千万萬亿億"
_CURRENCIES = "$€£¥₹₩₽₺"
_UNIT_WORDS = {"dollar": "$", "dollars": "$", "usd": "$", "euro": "€", "euros": "€", "eur": "€"}
_UNIT_WORDS |= {"gbp": "£", "yen": "¥", "rupees": "₹", "percent": "%"}
_ARTICLES = ("a", "an", "the")
# No article stands before these, so an "a" there is the letter.
_NOT_AFTER_ARTICLE = ("is", "was", "and", "or", "because", "for", "in", "on", "at", "to", "with")
# Korean writes these onto the noun, and one may follow another.
_KOREAN_PARTICLES = re.compile(
    "(?:에서|에게|한테|으로|부터|까지|처럼|보다|입니다|이에요|예요|이었|였|습니다|어요|이라고|라고"
    "|[은는이가을를에의와과로도만요다야랑님씨들])+"
)
# City, province and the like, which a dictionary joins to the name.
_PLACE_SUFFIXES = "市省县縣県区區都府"

_DROPPED = re.compile(r"(?<=\d),(?=\d{3}(?!\d))|(?<=\w)['’](?=\w)|[\u00ad\u200c-\u200f\ufe0f]")
_RAISED = re.compile("(?<=\\d)(?=[⁰¹²³⁴-⁹])")
_BEFORE_FRACTION = re.compile("(?<=\\d)(?=[¼-¾⅐-⅞])")
_SAME_SIGNS = str.maketrans("\u2212\u2010\u2011\u2044♯", "---/#")


class Token(NamedTuple):
    text: str
    start: int
    end: int
    is_article: bool = False


@cache
def _token_pattern() -> re.Pattern[str]:
    letter = rf"(?:(?![{UNSPACED}])[^\W\d_]|[{MARKS}])"
    return re.compile(
        rf"""(?P<unspaced>[{UNSPACED}])
        | (?P<sign>(?<![^\s(\[=:"“*{UNSPACED}])[-–])?(?P<currency>[{_CURRENCIES}]\ ?)?
          (?P<number>
            (?<![\d/])\d+/\d+(?![\d/]) | \d+(?:[.:^]\d+)+ | (?<![\d,])\d+,\d+(?!,?\d)
            | (?<![\w.])\.\d+ | \d+
          )
        | (?P<short>(?:[abcdfo]|ab|rh)[-–](?![\w-]))
        | {letter}+(?:\+\+|[+\#♭](?![^\W\d]))?
        | [{_CURRENCIES}%‰<>≤≥≠±]""",
        re.VERBOSE | re.IGNORECASE,
    )


def _prepared(text: str) -> str:
    if not text.isascii():
        text = _BEFORE_FRACTION.sub(" ", _RAISED.sub("^", text))
        text = unicodedata.normalize("NFKC", text).translate(_SAME_SIGNS)
    return _DROPPED.sub("", text)


def _tokens(text: str) -> Iterator[Token]:
    """Of prepared text. A currency follows its number, so that $5 and 5 dollars are alike."""
    for found in _token_pattern().finditer(text):
        start, end = found.span()
        if number := found["number"]:
            yield Token(("-" if found["sign"] else "") + _plain_number(number), start, end)
            if currency := found["currency"]:
                yield Token(currency.strip(), start, end)
        else:
            word = fold(found[0]).replace("–", "-")
            is_article = word in _ARTICLES and _is_article(text, start, end)
            yield Token(_UNIT_WORDS.get(word, word), start, end, is_article)


def _plain_number(number: str) -> str:
    if not number.isascii():
        number = "".join(str(unicodedata.digit(c)) if c.isdigit() else c for c in number)
    if ":" in number:
        return number.removeprefix("0")
    return f"0{number}" if number[0] == "." else number.replace(",", ".")


def _is_article(text: str, start: int, end: int) -> bool:
    """Not the A of Plan A, Gate 4A or A is right."""
    following = re.match(r"\s+[\"“'\u2018*$]*(\w+)", text[end : end + 40])
    if following is None or end - start > 1:
        return following is not None
    before = text[max(start - 10, 0) : start]
    mid_sentence = text[start] == "A" and before.rstrip()[-1:].isalnum() and not text.isupper()
    return not (mid_sentence or before[-1:].isdigit() or following[1] in _NOT_AFTER_ARTICLE)


def _word_ends(text: str) -> set[int]:
    """Where a dictionary ends the words of scripts without spaces."""
    from icu4py.breakers import WordBreaker

    return set(accumulate(map(len, WordBreaker(text, "und")), initial=0))


def words(text: str) -> list[str]:
    """Case-folded words, numbers and signs, without articles or Korean particles."""
    text = _prepared(text)
    ends = _word_ends(text) if re.search(f"[{UNSPACED}]", text) else set()
    found: list[str] = []
    for token in _tokens(text):
        if ends and token.start not in ends and _is_unspaced(text[token.start - 1 : token.end]):
            found[-1] += token.text
        elif not token.is_article:
            found.append(_without_particles(token.text))
    return found


def _without_particles(word: str) -> str:
    if not "가" <= word[-1] <= "힣":
        return word
    # Two syllables stay, as many short nouns end in what could be a particle.
    stems = (word[:at] for at in range(2, len(word)) if _KOREAN_PARTICLES.fullmatch(word, at))
    return next(stems, word)


def _is_unspaced(text: str) -> bool:
    return re.fullmatch(f"[{UNSPACED}]+", text) is not None


def find(answer: str, gold: str) -> bool:
    """Whether the gold's words stand in the answer, whole and in order."""
    answer, gold = _prepared(answer), _prepared(gold)
    wanted = list(_tokens(gold))
    if not (bare := [token for token in wanted if not token.is_article]):
        return bool(gold.strip()) and gold.strip() in answer
    said = list(_tokens(answer))
    lost_its_a = wanted[0].text == "a" != bare[0].text
    if _holds(answer, [token for token in said if not token.is_article], bare, lost_its_a):
        return True
    # Capitals may differ (To Kill A Mockingbird), so an article on one side only is tried too.
    return wanted[-1].text != "a" and _holds(answer, said, wanted, lost_its_a=False)


def _holds(answer: str, said: list[Token], wanted: list[Token], lost_its_a: bool) -> bool:
    texts = [token.text for token in said]
    *leading, last = (token.text for token in wanted)
    # An answer that ends on the bare amount need not repeat the currency.
    if leading and last in _CURRENCIES and texts[-1:] == leading[-1:]:
        last = leading.pop()
    for start, end in enumerate(range(len(leading), len(said))):
        if _same_word(texts[end], last) and texts[start:end] == leading:
            # The gold "A major" is not found in "B major".
            if lost_its_a and start and re.fullmatch("[b-hj-z]", texts[start - 1]):
                continue
            if _splits_at(answer, said[start].start) and _splits_at(answer, said[end].end, True):
                return True
    return False


def _same_word(said: str, wanted: str) -> bool:
    ending = said[len(wanted) :]
    return said.startswith(wanted) and (not ending or bool(_KOREAN_PARTICLES.fullmatch(ending)))


def _splits_at(text: str, at: int, is_end: bool = False) -> bool:
    """False inside a code such as 4B or B12, and inside a word of a script without spaces."""
    if not 0 < at < len(text):
        return True
    pair = text[at - 1 : at + 1]
    if _is_unspaced(pair):
        inside, outside = (pair[0], pair[1]) if is_end else (pair[1], pair[0])
        if inside in _HAN_NUMERALS:
            return outside not in _HAN_NUMERALS
        ends = _word_ends(text)
        return at in ends or (is_end and pair[1] in _PLACE_SUFFIXES and at + 1 in ends)
    if pair[0].isdigit() and pair[1] in _HAN_NUMERALS:
        return False
    before, after = text[max(at - 2, 0) : at], text[at : at + 2]
    letter_then_digit = re.fullmatch(r"[^a-zA-Z]?[a-zA-Z]", before) and after[0].isdigit()
    digit_then_letter = before[-1].isdigit() and re.fullmatch(r"[a-zA-Z][^a-zA-Z]?", after)
    return not (letter_then_digit or digit_then_letter)


_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(a|an|the)\b")
_ABSTENTION = re.compile(
    r"not mentioned|no information|not enough information|insufficient information"
    r"|\b(do not|don['’]t) (know|have (any |enough |that )?information)"
    r"|\b(cannot|can['’]t|unable to) (be )?(answer|determine)"
    r"|\b(does not|doesn['’]t|do not|don['’]t|did not|didn['’]t|never) (mention|specify)"
    r"|\bnot (specified|stated|provided)\b",
    re.IGNORECASE,
)
_NOTHING_KNOWN = re.compile(r"\bno (mention|record|idea|evidence|answer|way to)", re.IGNORECASE)
# Without "is", "was", "do" and the like, which are words of other languages too.
_ENGLISH = re.compile(
    r"\b(the|what|whats|which|who|whose|when|where|why|how|did|does|would|should|could|with|my|you"
    r"|your|and|have|that|this|from|about)\b",
    re.IGNORECASE,
)


def normalise(text: str) -> str:
    """SQuAD's rule: lower case, with ASCII punctuation and articles deleted."""
    return " ".join(_ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split())


def contains(answer: str, gold: str) -> bool:
    """Whole words only, so that 3 is not found in 2023, nor "no" in a refusal."""
    if not abstains(gold) and not _NOTHING_KNOWN.search(gold):
        answer = _NOTHING_KNOWN.sub(" … ", _ABSTENTION.sub(" … ", answer))
    return find(answer, gold)


def abstains(answer: str) -> bool:
    return bool(_ABSTENTION.search(answer))


def is_rubric(gold: Gold) -> bool:
    """Whether the key describes a good answer, as LongMemEval's preferences do, and is not one."""
    return "rubric" in gold.details or gold.category == "single-session-preference"


def is_english(texts: Iterable[str]) -> bool:
    """Whether most of these questions hold a word that English questions can hardly do without."""
    found = [bool(_ENGLISH.search(text)) and not has_other_script(text) for text in texts]
    return sum(found) > len(found) / 2


def has_other_script(text: str) -> bool:
    """Whether over a fifth of the letters are not Latin."""
    letters = [letter for letter in unicodedata.normalize("NFKD", text) if letter.isalpha()]
    return sum(letter > "\u02ff" for letter in letters) > len(letters) / 5


_AND = re.compile(r"\band\b")
_OFFICIAL_ABSTENTIONS = ("no information available", "not mentioned")
_PASSING_F1 = 0.5


class Match:
    id = "match-v2"
    capabilities = Capabilities(instant=True)

    async def grade(self, case: Case, response: Response, models: Models) -> Verdict:
        if case.gold.unanswerable:
            return Verdict(abstains(response.text))
        return Verdict(contains(response.text, case.gold.answer))


def token_f1(answer: str, gold: str, *, any_script: bool = False) -> float:
    def stems(text: str) -> Counter[str]:
        split = words(text) if any_script else _AND.sub(" ", normalise(text)).split()
        kept = [word for word in split if word != "and"]
        return Counter(Stemmer.Stemmer("porter", 0).stemWords(kept))

    answered, wanted = stems(answer), stems(gold)
    shared = (answered & wanted).total()
    return 2 * shared / (answered.total() + wanted.total()) if shared else 0.0


def locomo_f1(answer: str, gold: str, category: str, unanswerable: bool = False) -> float:
    """LoCoMo's official scorer."""
    if unanswerable:
        return float(any(phrase in answer.lower() for phrase in _OFFICIAL_ABSTENTIONS))
    if category == "multi-hop":
        parts = answer.split(",")
        return fmean(max(token_f1(part, wanted) for part in parts) for wanted in gold.split(","))
    return token_f1(answer, gold.partition(";")[0] if category == "open-domain" else gold)


class TokenF1:
    capabilities = Capabilities(instant=True)
    primary = "score"

    def __init__(self, benchmark: Benchmark) -> None:
        self._official = benchmark.family == "locomo"
        self.id = "f1" if self._official else "f1-v2"

    async def grade(self, case: Case, response: Response, models: Models) -> Verdict:
        gold = case.gold
        if self._official:
            score = locomo_f1(response.text, gold.answer, gold.category, gold.unanswerable)
        elif gold.unanswerable:
            score = float(abstains(response.text))
        else:
            score = token_f1(response.text, gold.answer, any_script=True)
        return Verdict(score >= _PASSING_F1, score)


class BenchmarkRule:
    capabilities = Capabilities(instant=True, grades_checks=True)

    def __init__(self, benchmark: Benchmark) -> None:
        if type(benchmark).grade is Benchmark.grade:
            raise InputError("This benchmark has no scorer of its own. Use match, f1 or a model.")
        self._benchmark = benchmark
        self.primary = benchmark.primary
        version = benchmark.scorer_version
        self.id = "rule" if version == 1 else f"rule-v{version}"

    async def grade(self, case: Case, response: Response, models: Models) -> Verdict:
        return self._benchmark.grade(case, response)
