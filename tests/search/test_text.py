"""What a search's words find, and in what order."""

from random import Random

import pytest
from msgspec import structs

from firebrick.model.errors import InvalidArgument
from firebrick.search.text import analysis
from tests.support.pipelines import array_of, collection, field, fn, let, reference, select, stage, variable
from tests.support.searches import TEXT, declare, documents_read, ranked

CASES = [
    (["Crème brûlée"], "CREME", True),
    (["new", "york"], '"new york"', False),
    ("pizza in New  York", 'pizza -"new york"', False),
    ("x", "", False),
    ("x", "-y", False),
    ("x", '* " - OR', False),
    ("oven for bricks", "bricks:oven", True),
    ("oven for bricks", '"bricks oven', True),
    ("this or that", "or", True),
    ("this or that", "OR", True),
    ("oven for bricks", "oven or bricks", True),
    ("oven for bricks", "oven or tiles", False),
    ("oven for bricks", "oven OR tiles", True),
    ("oven for bricks", "kiln OR stove bricks", False),
    ("oven for bricks", 'kiln OR "oven for" bricks', True),
    ("send an e-mail", "post OR e-mail", True),
    ("send the mail", "post OR e-mail", False),
    ("red firebrick", "red fire brick", True),
    ("firebrick", "fire brick red", False),
    ("firebrick", "brick fire", False),
    ("firebrick", '"fire brick"', False),
    ("Running shoes", "run", True),
    ("Running shoes", '"run"', False),
    ("Running shoes", "shoes -runs", False),
    ("Running shoes", "RUNN* sh*", True),
    ("Running shoes", "unn*", False),
    ("Running shoes", "shoes -runn*", False),
    ("a" * 2000, "a" * 2000 + "*", True),
    ("İstanbul", "istanbul", True),
    ("ά", "α", False),
    (["東", "京"], "東京", False),
    (["red", "砖", "brick"], '"red 砖"', False),
    ("Running 红砖", "run 红砖", True),
    ("東京タワー", "東京", True),
    ("レンガ・ｶﾏ", "カマ", True),
    ("レンガカマ", "レンガ", False),
    ("京 と 東", "東京", False),
    ("我们用红砖建造房子。", "红砖 房子", True),
    ("我们用红砖建造房子。", "砖红", False),
    ("यह हिन्दी की किताब है।", "हिन्दी है", True),
    ("यह हिन्दी की किताब है।", "हिन", False),
    ("यह हिन्दी की किताब है।", "किता*", True),
    ("یہ اُردو کی کتاب ہے۔", "اردو ہے", True),
    ("یہ اُردو کی کتاب ہے۔", "كتاب", True),
    ("یہ اُردو کی کتاب ہے۔", "تاب", False),
]


async def test_what_a_search_finds_with_an_index_and_without(engine):
    await engine.write({f"c/{number}": {"text": text} for number, (text, _, _) in enumerate(CASES)})
    for number, (text, query, expected) in enumerate(CASES):
        search = stage.search(query=fn.document_matches(query))
        assert (str(number) in await engine.ids(collection("c"), search)) == expected, (text, query)
        assert len(await engine.run(stage.literals({"text": text}), search)) == expected, (text, query)


async def test_the_language_chooses_the_stems(engine):
    await engine.write({"c/de": {"text": "alte Häuser"}, "c/fr": {"text": "elle est aimée"}, "c/en": {"text": "runs"}})

    async def found(query, **options):
        return await engine.ids(collection("c"), stage.search(query=fn.document_matches(query), **options))

    assert await found("Haus") == []
    assert await found("Haus", language_code="de-AT") == ["de"]
    assert await found("aimer", language_code="fr") == await found("aimee", language_code="fr") == ["fr"]
    assert await found("run") == ["en"]
    assert await found("run", language_code="pl") == await found("run", query_enhancement="disabled") == []
    await declare(engine, structs.replace(TEXT, language="de"))
    assert await found("Haus") == ["de"]
    assert await found("run", language_code="en") == ["en"]


@pytest.mark.parametrize("options", [{}, {"force_index": "primary"}])
async def test_a_common_word_counts_for_little(engine, options):
    texts = {"repeats": "the the the the the the kiln", "about": "the kiln is a kiln for bricks"}
    await engine.write({f"c/{key}": {"text": text} for key, text in texts.items()})
    await engine.write({f"c/{number}": {"text": "the wall of the house"} for number in range(20)})
    assert await engine.ids(collection("c", **options), ranked("the kiln")) == ["about", "repeats"]


def test_both_tokenizers_find_the_same_words_in_plain_text():
    for letter in map(chr, [*range(0x3000), *range(0x1F000, 0x1FB00)]):
        if analysis.is_plain(text := analysis.normalized(f"a{letter}b")):
            assert analysis.words_in(text) == analysis.analyzer(analysis.WORDS).analyze(text), letter


async def test_an_index_of_plain_texts_goes_on_to_others(engine):
    for number, text in enumerate(["red brick", "红砖房子", "砖房", "red 砖房", "red"]):
        await engine.write({f"c/{number}": {"text": text}, "c/gone": {"text": text}})
        await engine.write({"c/gone": None})
        await engine.ids(collection("c"), ranked("red"))
    assert sorted(await engine.ids(collection("c"), ranked("砖房"))) == ["1", "2", "3"]


async def test_prefixes_score_the_same_with_an_index_and_without(engine):
    await engine.write({"c/1": {"text": "bricks and bridges in kilns"}})
    sources = collection("c"), collection("c", force_index="primary")
    assert [(await engine.run(source, ranked("bri* ki*")))[0]["score"] for source in sources] == [2 / 3] * 2


async def test_a_score_from_the_text_alone_favours_repeats_and_brevity(engine):
    filler = " wall" * 30
    texts = [f"kiln kiln{filler}", f"kiln{filler} kiln", "kiln" + " wall" * 20, f"kiln wall{filler}"]
    await engine.write({f"c/{3 - place}": {"text": text} for place, text in enumerate(texts)})
    assert await engine.ids(collection("c", force_index="primary"), ranked("kiln")) == ["3", "2", "1", "0"]


async def test_a_rare_word_counts_for_more(engine):
    await engine.write({"c/rare": {"text": "kiln"}} | {f"c/{number}": {"text": "brick"} for number in range(20)})
    assert await engine.ids(collection("c"), ranked("brick OR kiln", limit=3)) == ["rare", "0", "1"]


async def test_a_text_that_the_index_has_yet_to_take_in_scores_as_its_twin_there(engine):
    await engine.write({f"c/{n}": {"text": "wall " * (n % 7) + "red " * (n % 3)} for n in range(3000)})
    await engine.write({"c/old": {"text": "a red brick in a wall"}})
    await declare(engine, TEXT)
    await engine.write({"c/new": {"text": "a red brick in a wall"}})
    new, old = await engine.run(collection("c"), ranked("red bricks"))
    assert new["score"] == pytest.approx(old["score"], rel=1e-4) and 0.5 < old["score"] < 1


async def test_only_the_documents_that_can_reach_the_result_are_read(engine):
    await engine.write({f"c/{n}": {"text": "brick " * (1 + n % 5), "n": n, "odd": n % 2} for n in range(2000)})
    brick = fn.document_matches("brick")
    assert await documents_read(engine, collection("c"), ranked("brick", limit=10)) == 10
    assert await documents_read(engine, collection("c"), stage.search(query=brick), stage.limit(3)) == 3
    for filter_, most in ((fn.equal(field("odd"), 1), 100), (fn.equal(field("n"), 1999), 1)):
        search = stage.search(query=fn.and_(brick, filter_), limit=10)
        assert 0 < await documents_read(engine, collection("c"), search) <= most


async def test_a_search_can_be_negated_filter_on_its_score_and_come_from_a_variable(engine):
    await engine.write({"c/a": {"text": "kiln kiln"}, "c/b": {"text": "kiln wall"}, "c/c": {"text": "wall"}})
    kiln = fn.document_matches("kiln")
    assert await engine.ids(collection("c"), stage.search(query=fn.not_(kiln))) == ["c"]
    lower = (await engine.run(collection("c"), ranked("kiln")))[1]["score"]
    above = stage.search(query=fn.and_(kiln, fn.greater_than(fn.score(), lower)), limit=1)
    assert await engine.ids(collection("c"), above) == ["a"]
    inner = array_of(collection("c"), stage.search(query=fn.document_matches(variable("q"))), select("text"))
    rows = await engine.run(stage.literals({"q": "wall"}, {"q": "-"}), let(q=field("q")), select(found=inner))
    assert rows == [{"found": ["kiln wall", "wall"]}, {"found": []}]


async def test_no_search_is_an_error_or_is_taken_for_damage(engine, caplog):
    random = Random(1)
    pieces = [
        *' "-*',
        " OR ",
        "a",
        "kiln",
        "砖",
        "カ",
        "ि",
        "\u0301",
        "ﷺ",
        "㌫" * 70,
        "İ",
        "ǅ",
        "ª",
        "\0",
        "😀",
        "ー",
        "ʔ",
    ]
    texts = ["".join(random.choices(pieces, k=random.randrange(8))) for _ in range(150)]
    await engine.write({f"c/{number}": {"text": text} for number, text in enumerate(texts)})
    found = [await engine.ids(collection("c"), ranked(text)) for text in texts]
    assert sum(str(number) in ids for number, ids in enumerate(found)) > 90
    assert not caplog.records


async def test_a_condition_that_fails_only_for_texts_that_do_not_match_fails_no_search(engine):
    await engine.write({"c/a": {"text": "kiln", "n": 1}, "c/b": {"text": "wall", "n": 0}})
    inverse = fn.equal(fn.divide(1, field("n")), 1)
    for source in collection("c"), collection("c", force_index="primary"):
        named = fn.equal_any(field("__name__"), [reference("c/a"), reference("c/b")])  # so few that they are scanned
        assert await engine.ids(source, stage.search(query=fn.and_(fn.document_matches("kiln"), named, inverse))) == [
            "a"
        ]


async def test_a_write_can_follow_a_search(engine):
    await engine.write({"c/a": {"text": "kiln"}, "c/b": {"text": "wall"}})
    await engine.run(collection("c"), stage.search(query=fn.document_matches("kilns")), stage.update({"hot": True}))
    assert await engine.contents() == {"c/a": {"text": "kiln", "hot": True}, "c/b": {"text": "wall"}}


@pytest.mark.parametrize(
    ("query", "problem"),
    [("a " * 101, "100 terms"), ("砖" * 10_001, "characters"), (f'"{"a " * 301}"', "300 words"), (7, "string")],
)
async def test_a_query_that_cannot_be_searched_for_is_refused(engine, query, problem):
    with pytest.raises(InvalidArgument, match=problem):
        await engine.run(collection("c"), ranked(query))
