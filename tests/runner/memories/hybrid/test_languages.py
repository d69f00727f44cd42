# ruff: noqa: RUF001
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recallboard import Query, Session, Turn
from recallboard_runner.memories.bm25 import Bm25
from recallboard_runner.memories.hybrid import Hybrid
from recallboard_runner.words import fold, stems

# Each question asks for the line of the same number.
LANGUAGES = {
    "hindi": (
        ["मेरा भाई पुणे में काम करता है।", "कल बाज़ार से किताबें खरीदीं।", "बगीचे में आम का पेड़ है।"],
        ["भाई कहाँ काम करता है?", "किताब कब खरीदी?", "पेड़ कौन सा?"],
    ),
    "korean": (
        ["동생은 부산에서 일합니다.", "어제 책을 샀어요.", "자전거가 고장났다."],
        ["동생이 어디서 일해요?", "책은 언제?", "자전거는 어때?"],
    ),
    "thai": (
        ["น้องชายทำงานที่เชียงใหม่", "เมื่อวานซื้อหนังสือ", "จักรยานเสียแล้ว"],
        ["น้องชายอยู่ไหน", "ได้หนังสือมาตอนไหน", "จักรยานเป็นอย่างไร"],
    ),
    "chinese": (
        ["他在海上工作。", "他在上海工作。", "我买了iPhone手机。"],
        ["谁在海上？", "谁在上海？", "ＩＰＨＯＮＥ?"],
    ),
    "german": (
        [
            unicodedata.normalize("NFD", "Die Brücke ist zu."),
            "Mein Fuß.",
            "Ein Fahr\xadrad.",
        ],
        ["Welche Brücke?", "FUSS?", "Fahrrad?"],
    ),
    "russian": (
        ["Брат живёт в Казани.", "Я купил книги.", "Велосипед сломался."],
        ["Где дом брата?", "Какая книга?", "Что с велосипедом?"],
    ),
}


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("kind", ["bm25", "hybrid"])
def test_keyword_search_finds_each_line(kind, language, context):
    lines, questions = LANGUAGES[language]
    memory = Bm25() if kind == "bm25" else Hybrid(Hybrid.Options(fusion={"dense": 0}), context)
    for number, line in enumerate(lines):
        memory.add(Session(f"s{number}", [Turn(str(number), "", line)]))
    assert [memory.recall(Query(each), 1)[0].text for each in questions] == lines


def test_a_vowel_mark_makes_another_word():
    assert stems("दिल") != stems("दाल")
    assert stems("ดี") != stems("ดู")


def test_english_is_read_alike_beside_other_scripts():
    text = "She wasn't running 5 km_h in a U.S. race"
    assert stems(f"{text} ❤️ “”") == stems(text)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text())
def test_the_encoding_of_a_text_changes_nothing(text):
    decomposed = unicodedata.normalize("NFD", text)
    assert fold(decomposed) == fold(text)
    assert stems(decomposed) == stems(text)
    assert all(stems(text))


GERMAN = (
    "Gestern bin ich mit meiner Schwester nach Leipzig gefahren, weil unsere Tante dort ihren "
    "siebzigsten Geburtstag feierte. Wir haben Kuchen gegessen, alte Fotos angeschaut und lange "
    "über früher gesprochen. Morgen muss ich wieder arbeiten, aber am Wochenende wollen wir "
    "zusammen wandern gehen, falls das Wetter gut bleibt. Kannst du mir eine schöne Strecke "
    "empfehlen, die nicht zu steil ist? Mein Knie macht seit einem Sturz beim Radfahren leider "
    "immer noch Probleme, deshalb suche ich etwas Leichtes."
)


@pytest.mark.parametrize(
    ("lines", "warned"),
    [
        (LANGUAGES["korean"][0], True),
        (GERMAN.split(", "), True),
        (["Door code 4411", "Café at 9", "My friend lives in 東京 and likes it there."], False),
        ([f"order {number} shipped" for number in range(200)], False),
    ],
)
def test_an_english_embedder_warns_of_other_languages(context, lines, warned):
    memory = Hybrid(Hybrid.Options(embedder="static"), context)
    assert not memory.missing_parts
    memory.add(Session("s", [Turn(str(number), "", line) for number, line in enumerate(lines)]))
    memory.wait_until_indexed()
    assert ("English embedder" in memory.missing_parts) == warned


def test_the_multilingual_embedder_finds_a_line_in_another_language(context):
    memory = Hybrid(Hybrid.Options(embedder="multilingual"), context)
    lines = ["자전거가 고장났다.", "我昨天买了一本书。", "Mein Bruder arbeitet in Bonn."]
    memory.add(Session("s", [Turn(str(number), "", line) for number, line in enumerate(lines)]))
    questions = ["Which bicycle broke?", "Who bought a book?", "Where does my brother work?"]
    assert [memory.recall(Query(each), 1)[0].text for each in questions] == lines
    assert not memory.missing_parts
