"""How tantivy is to turn text into words. An index has each text twice: as its words, and as their stems."""

import functools
import re
import unicodedata
from collections.abc import Sequence

import tantivy
from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

from firebrick.model.values import Value

WORDS, STEMS, PATH, NUMBER, BREVITY = "words", "stems", "path", "number", "brevity"
FIELDS = WORDS, STEMS
PROBE = "*"
"""No text has this word. One document in each index does, so that tantivy can always be asked to explain a score."""

# These scripts are written without spaces. Each character is a word, and a search for a run of them is a phrase.
_UNSPACED = r"[[\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]&&[\p{L}\p{N}\p{M}]]"
_KATAKANA = r"[\p{Katakana}ー]"
_SPELLED = rf"{_KATAKANA}+|[[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}--{_KATAKANA}]+"
# In Latin, Greek and Cyrillic without marks, tantivy's own tokenizer finds the same words, in a third of the time.
_SYMBOLS = "\u2000-\u206f\u20a0-\u20c0\u2190-\u245f\u2500-\u2bff\U0001f1e6-\U0001faff"
_NEEDS_PATTERN = re.compile(f"[^\x00-\u02ff\u0370-\u0481\u048a-\u052f\u1e00-\u1fff{_SYMBOLS}]")
# What writers of the Arabic script leave out at will; soft hyphens and joiners; and the selectors of emoji.
_OPTIONAL = re.compile("[\u0640\u064b-\u0652\u0670\u00ad\u200c\u200d\ufe00-\ufe0f]")
_ONE_CHARACTER = 2**17  # its brevity
_WITHOUT_STOP_WORDS = ("arabic", "greek", "romanian", "tamil", "turkish")


def normalized(text: str) -> str:
    """Arabic keyboards give Urdu and Persian another yeh and kaf, which look the same."""
    if text.isascii():
        return text
    return (
        _OPTIONAL.sub("", unicodedata.normalize("NFKC", text)).replace("\u06cc", "\u064a").replace("\u06a9", "\u0643")
    )


def _analyzer(tokenizer: Tokenizer, *filters: Filter) -> TextAnalyzer:
    builder = TextAnalyzerBuilder(tokenizer)
    for each in filters:
        builder = builder.filter(each)
    return builder.build()


@functools.cache
def runs() -> TextAnalyzer:
    """It changes no letter, and keeps a run of unspaced characters together."""
    return _analyzer(Tokenizer.regex(f"{_UNSPACED}+|{_SPELLED}"))


@functools.cache
def analyzer(field: str, stemmer: str = "", for_plain: bool = False) -> TextAnalyzer:
    tokenizer = Tokenizer.simple() if for_plain else Tokenizer.regex(f"{_UNSPACED}|{_SPELLED}")
    if field == WORDS:
        return _analyzer(tokenizer, Filter.ascii_fold(), Filter.lowercase())
    if stemmer == "english":
        return _analyzer(tokenizer, Filter.ascii_fold(), Filter.lowercase(), Filter.stemmer(stemmer))
    return _analyzer(tokenizer, Filter.lowercase(), Filter.stemmer(stemmer), Filter.ascii_fold())  # it needs accents


def words_in(text: str, field: str = WORDS, stemmer: str = "") -> list[str]:
    return analyzer(field, stemmer, is_plain(text)).analyze(text)


def is_plain(text: str) -> bool:
    return text.isascii() or not _NEEDS_PATTERN.search(text)


@functools.cache
def uncommon_words(stemmer: str) -> TextAnalyzer:
    """It leaves out such words as "the"."""
    language = "english" if stemmer in _WITHOUT_STOP_WORDS else stemmer
    return _analyzer(Tokenizer.simple(), Filter.lowercase(), Filter.stopword(language))


@functools.cache
def schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    builder.add_text_field(PATH, stored=True, tokenizer_name="raw", index_option="basic")
    builder.add_unsigned_field(NUMBER, fast=True)
    builder.add_unsigned_field(BREVITY, fast=True)
    builder.add_text_field(WORDS, tokenizer_name=WORDS)
    builder.add_text_field(STEMS, tokenizer_name=STEMS)
    return builder.build()


def use_analyzers(index: tantivy.Index, stemmer: str, for_plain: bool) -> None:
    """For the segments that are begun from now on."""
    for field in FIELDS:
        index.register_tokenizer(field, analyzer(field, stemmer, for_plain))


def texts_in(value: Value) -> list[str]:
    """Its strings, normalized."""
    if type(value) is str:
        return [normalized(value)]
    if type(value) not in (list, dict):
        return []
    texts = []
    for part in value.values() if type(value) is dict else value:
        texts += texts_in(part)
    return texts


def entry(texts: Sequence[str], number: int, fields: Sequence[str] = FIELDS) -> tantivy.Document:
    """A phrase cannot run from one text into the next."""
    document = tantivy.Document()
    for text in texts:
        for field in fields:
            document.add_text(field, text)
    document.add_unsigned(NUMBER, number)
    document.add_unsigned(BREVITY, _ONE_CHARACTER // max(sum(map(len, texts)), 1))
    return document


def probe() -> tantivy.Document:
    document = tantivy.Document()
    for field in FIELDS:
        document.add_pre_tokenized_text(field, tantivy.PreTokenizedString(PROBE, [tantivy.Token(PROBE, 0, 0)]))
    return document
