"""Words in any script: the one tokeniser behind keyword search. Also, texts cut into batches."""

import re
import threading
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, pairwise
from math import inf

import Stemmer

# For use inside [...]. Python's \w leaves out combining marks, such as Hindi and Thai vowels.
# Rare scripts beyond U+FFFF are left out, since each would slow every search for a word.
MARKS = "".join(
    character
    for character in map(chr, chain(range(0x300, 0x3100), range(0xA600, 0xAC00)))
    if unicodedata.category(character) in ("Mn", "Mc")
)
_HAN = "\u3005\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_KANA = "\u3041-\u3096\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff"
_SOUTH_EAST_ASIAN = "\u0e01-\u0e4e\u0e81-\u0ece\u1000-\u103f\u1780-\u17d3"
UNSPACED = _HAN + _KANA + _SOUTH_EAST_ASIAN
_HANGUL = "\uac00-\ud7a3"

# Soft hyphens, joiners and the like, which are inside words but are not seen.
_INVISIBLE = "\u00ad\u200c\u200d\u2060\ufeff"
WORD = re.compile(rf"\w[\w{MARKS}{_INVISIBLE}]*")
_BETWEEN_ASCII_WORDS = {code: code if WORD.match(chr(code)) else 32 for code in range(128)}
_ASCII_WORD = re.compile(r"\w\w+|\d")
_RUN = re.compile(
    rf"([{_HAN}{_KANA}]+)|([{_SOUTH_EAST_ASIAN}]+)|([{_HANGUL}]+)"
    rf"|((?:[^\W{UNSPACED}{_HANGUL}][{MARKS}]*)+)"
)
_LETTER = re.compile(rf".[{MARKS}]*")
_HIDDEN = re.compile(f"[{_INVISIBLE}]|(?<=i)\u0307")  # The dot is what is left of a Turkish İ.
# A script that one language dominates gets that language's stemmer.
_LANGUAGES = {"DEVANAGARI": "hindi", "CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic"}
# The short English list that Lucene uses, which keyword search leaves out.
_STOP_WORDS = frozenset(
    WORD.findall(
        "an and are as at be but by for if in into is it no not of on or such that the their then "
        "there these they this to was will with"
    )
)
# With these, it is NLTK's longer list.
_MORE_STOP_WORDS = """
    a about above after again against ain all am any aren aren't because been before being below
    between both can couldn couldn't d did didn didn't do does doesn doesn't doing don don't down
    during each few from further had hadn hadn't has hasn hasn't have haven haven't having he her
    here hers herself him himself his how i isn isn't it's its itself just ll m ma me mightn
    mightn't more most mustn mustn't my myself needn needn't nor now o off once only other our ours
    ourselves out over own re s same shan shan't she she's should should've shouldn shouldn't so
    some t than that'll theirs them themselves those through too under until up ve very wasn wasn't
    we were weren weren't what when where which while who whom why won won't wouldn wouldn't y you
    you'd you'll you're you've your yours yourself yourselves
"""
COMMON_WORDS = _STOP_WORDS.union(_MORE_STOP_WORDS.split())
_local = threading.local()


def fold(text: str) -> str:
    """One spelling for all that differ only in case or encoding, such as ß and SS."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def split(text: str) -> list[str]:
    """The words as they are written. A run of Chinese or Thai is one word here."""
    return text.translate(_BETWEEN_ASCII_WORDS).split() if text.isascii() else WORD.findall(text)


def stems(text: str) -> list[str]:
    """The terms to search by. Where words are not spaced apart, these are pairs of letters."""
    if text.isascii():
        words = [word for word in _ASCII_WORD.findall(text.lower()) if word not in _STOP_WORDS]
        return list(_stemmer("english").stemWords(words))
    return list(chain.from_iterable(map(_stems_of_word, WORD.findall(fold(text)))))


@lru_cache(maxsize=100_000)
def _stems_of_word(folded: str) -> list[str]:
    found: list[str] = []
    for characters, letters, syllables, word in _RUN.findall(_HIDDEN.sub("", folded)):
        if characters:
            found += [*characters, *_pairs(characters)]
        elif letters:
            found += _pairs(_LETTER.findall(letters)) or [letters]
        elif syllables:
            # Korean joins particles to a word, and the word may be a single syllable.
            found += [syllables[0], *_pairs(syllables)]
        elif word.isascii():
            found += stems(word)
        else:
            script = unicodedata.name(word[0], "").partition(" ")[0]
            stem = _stemmer(_LANGUAGES.get(script, "english")).stemWord(word)
            found.append(stem if len(stem) > 1 else word)  # Many short words share one letter.
    return found


def _pairs(letters: str | list[str]) -> list[str]:
    return [first + second for first, second in pairwise(letters)]


def _stemmer(language: str) -> Stemmer.Stemmer:
    """One may not serve two threads."""
    stemmers: dict[str, Stemmer.Stemmer] = vars(_local)
    if language not in stemmers:
        stemmers[language] = Stemmer.Stemmer(language, 100_000)
    return stemmers[language]


def batches(sizes: Iterable[int], room: int, most: float = inf) -> Iterator[slice]:
    """Runs of at `most` so many items whose sizes fit in `room`. A larger item goes alone."""
    start = end = used = 0
    for end, size in enumerate(sizes, 1):
        if end - 1 > start and (used + size > room or end - start > most):
            yield slice(start, end - 1)
            start, used = end - 1, 0
        used += size
    if end:
        yield slice(start, end)
