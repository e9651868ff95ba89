"""GROUP BY and joins on seeded data, compared with what SQLite answers."""

import random
import sqlite3

import pytest

from tests.support.pipelines import (
    aggregate,
    array_of,
    collection,
    field,
    fn,
    group,
    let,
    nested,
    open_engine,
    reference,
    scalar_of,
    select,
    sort,
    stage,
    variable,
)

posts, comments = collection("posts"), collection("comments")
post_id = fn.document_id(field("__name__"))
of_post = stage.where(fn.equal(field("post"), variable("id")))
count = aggregate(n=fn.count())

CASES = {
    "totals by one key": (
        "SELECT author, count(*) n, count(votes) voted, sum(votes) total, avg(votes) mean, min(votes) least,"
        " max(weight) most, count(DISTINCT post) posts, count(*) FILTER (WHERE votes > 2) liked"
        " FROM comments GROUP BY 1",
        comments,
        aggregate(
            ["author"],
            n=fn.count(),
            voted=fn.count(field("votes")),
            total=fn.sum(field("votes")),
            mean=fn.average(field("votes")),
            least=fn.minimum(field("votes")),
            most=fn.maximum(field("weight")),
            posts=fn.count_distinct(field("post")),
            liked=fn.count_if(fn.greater_than(field("votes"), 2)),
        ),
    ),
    "computed keys and having": (
        "SELECT substr(author, 1, 1) initial, votes % 3 rest, sum(weight) w FROM comments WHERE weight >= 2"
        " GROUP BY 1, 2 HAVING w > 20",
        comments,
        stage.where(fn.greater_than_or_equal(field("weight"), 2)),
        aggregate(
            {"initial": fn.substring(field("author"), 0, 1), "rest": fn.mod(field("votes"), 3)},
            w=fn.sum(field("weight")),
        ),
        stage.where(fn.greater_than(field("w"), 20)),
    ),
    "totals of nothing": (
        "SELECT count(*) n, sum(votes) total, max(votes) most FROM comments WHERE votes > 99",
        comments,
        stage.where(fn.greater_than(field("votes"), 99)),
        aggregate(n=fn.count(), total=fn.sum(field("votes")), most=fn.maximum(field("votes"))),
    ),
    "distinct over a union": (
        "SELECT author FROM posts UNION SELECT author FROM comments WHERE votes = 1",
        posts,
        stage.union(nested(comments, stage.where(fn.equal(field("votes"), 1)))),
        stage.distinct({"author": field("author")}),
    ),
    "grouping array elements": (
        "SELECT tag, count(*) n FROM tags GROUP BY 1",
        posts,
        stage.unnest(field("tags"), field("tag")),
        aggregate(["tag"], n=fn.count()),
    ),
    "inner join on a field": (
        "SELECT p.id, c.number FROM posts p JOIN comments c ON c.post = p.id",
        posts,
        let(id=post_id),
        stage.unnest(array_of(comments, of_post, select("number")), field("number")),
        select("number", id=post_id),
    ),
    "left join on the id": (
        "SELECT c.number, p.topic FROM comments c LEFT JOIN posts p ON p.id = c.post",
        comments,
        let(id=field("post")),
        select("number", topic=scalar_of(posts, stage.where(fn.equal(post_id, variable("id"))), select("topic"))),
    ),
    "join on a reference, then group": (
        "SELECT p.topic, count(*) n, sum(c.votes) votes FROM comments c LEFT JOIN posts p ON p.id = c.post GROUP BY 1",
        comments,
        let(ref=field("ref")),
        aggregate(
            {
                "topic": scalar_of(
                    group("posts"), stage.where(fn.equal(variable("ref"), field("__name__"))), select("topic")
                )
            },
            n=fn.count(),
            votes=fn.sum(field("votes")),
        ),
    ),
    "two keys and a filter": (
        "SELECT id, (SELECT count(*) FROM comments c WHERE c.post = p.id AND c.author = p.author AND c.weight > 1) n"
        " FROM posts p",
        posts,
        let(id=post_id, author=field("author")),
        select(
            id=post_id,
            n=scalar_of(
                comments,
                stage.where(fn.greater_than(field("weight"), 1)),
                stage.where(fn.equal(field("author"), variable("author"))),
                of_post,
                count,
            ),
        ),
    ),
    "anti-join": (
        "SELECT id FROM posts p WHERE NOT EXISTS (SELECT 1 FROM comments c WHERE c.post = p.id AND votes >= 0)",
        posts,
        let(id=post_id),
        stage.where(
            fn.equal(scalar_of(comments, of_post, stage.where(fn.greater_than_or_equal(field("votes"), 0)), count), 0)
        ),
        select(id=post_id),
    ),
    "second and third of each": (
        "SELECT post id, number FROM (SELECT *, row_number() OVER (PARTITION BY post ORDER BY votes DESC, number) r"
        " FROM comments) WHERE r IN (2, 3) AND post IN (SELECT id FROM posts)",
        posts,
        let(id=post_id),
        stage.unnest(
            array_of(comments, sort("-votes", "number"), of_post, select("number"), stage.offset(1), stage.limit(2)),
            field("number"),
        ),
        select("number", id=post_id),
    ),
    "join to groups": (
        "SELECT id, (SELECT sum(weight) FROM comments c WHERE c.author = p.author) w FROM posts p",
        posts,
        let(author=field("author")),
        select(
            id=post_id,
            w=scalar_of(
                comments,
                aggregate(["author"], w=fn.sum(field("weight"))),
                stage.where(fn.equal(field("author"), variable("author"))),
                select("w"),
            ),
        ),
    ),
    "groups within each owner": (
        "SELECT p.id, c.author, count(*) n FROM posts p JOIN comments c ON c.post = p.id GROUP BY 1, 2",
        posts,
        let(id=post_id),
        stage.unnest(array_of(comments, of_post, aggregate(["author"], n=fn.count())), field("by")),
        select(id=post_id, author=field("by.author"), n=field("by.n")),
    ),
    "an inequality": (
        "SELECT id, (SELECT count(*) FROM comments c WHERE c.votes > p.level) n FROM posts p",
        posts,
        let(level=field("level")),
        select(
            id=post_id, n=scalar_of(comments, stage.where(fn.greater_than(field("votes"), variable("level"))), count)
        ),
    ),
    "uncorrelated": (
        "SELECT number FROM comments WHERE weight > (SELECT avg(weight) FROM comments)",
        comments,
        stage.where(fn.greater_than(field("weight"), scalar_of(comments, aggregate(a=fn.average(field("weight")))))),
        select("number"),
    ),
    "an inner array": (
        "SELECT number, (SELECT count(DISTINCT post) FROM tags t WHERE t.tag = c.tag) n FROM comments c",
        comments,
        let(tag=field("tag")),
        select("number", n=scalar_of(posts, stage.where(fn.array_contains(field("tags"), variable("tag"))), count)),
    ),
    "an outer array": (
        "SELECT id, (SELECT count(*) FROM comments WHERE tag IN (SELECT tag FROM tags WHERE post = id)) n FROM posts",
        posts,
        let(tags=field("tags")),
        select(id=post_id, n=scalar_of(comments, stage.where(fn.equal_any(field("tag"), variable("tags"))), count)),
    ),
    "three levels": (
        "SELECT id, (SELECT sum((SELECT count(*) FROM posts o WHERE o.author = c.author AND o.topic = p.topic))"
        " FROM comments c WHERE c.post = p.id) n FROM posts p",
        posts,
        let(id=post_id, doc=fn.current_document()),
        select(
            id=post_id,
            n=scalar_of(
                comments,
                of_post,
                let(author=field("author")),
                aggregate(
                    n=fn.sum(
                        scalar_of(
                            posts,
                            stage.where(fn.equal(field("author"), variable("author"))),
                            stage.where(fn.equal(field("topic"), fn.get_field(variable("doc"), "topic"))),
                            count,
                        )
                    )
                ),
            ),
        ),
    ),
    "subcollections": (
        "SELECT id, (SELECT count(*) FROM tags t WHERE t.post = p.id) n, (SELECT max(tag) FROM tags t"
        " WHERE t.post = p.id) last FROM posts p",
        posts,
        let(name=field("__name__")),
        select(
            id=post_id,
            n=scalar_of(stage.subcollection("tags"), count),
            last=scalar_of(
                group("tags"),
                stage.where(fn.equal(fn.parent(field("__name__")), variable("name"))),
                aggregate(last=fn.maximum(field("tag"))),
            ),
        ),
    ),
}


def seed(rng, sql):
    """The same data as tables, and as the documents that this returns."""
    sql.executescript(
        "CREATE TABLE posts (id, author, topic, level); CREATE TABLE tags (post, tag);"
        "CREATE TABLE comments (number, post, author, votes, weight, tag);"
    )
    authors, documents = ["ann", "abe", "bo", "éva", "zed"], {}
    for number in range(40):
        key = f"p{number}"
        post = {"author": rng.choice(authors), "topic": rng.choice("xyz"), "level": rng.randint(0, 4)}
        sql.execute("INSERT INTO posts VALUES (?, ?, ?, ?)", [key, *post.values()])
        documents[f"posts/{key}"] = post | {"tags": (tags := rng.choices("abcdef", k=rng.randint(0, 3)))}
        for position, tag in enumerate(tags):
            sql.execute("INSERT INTO tags VALUES (?, ?)", [key, tag])
            documents[f"posts/{key}/tags/{position}"] = {"tag": tag}
    for number in range(400):
        comment = {
            "number": number,
            "post": f"p{int(rng.triangular(3, 45, 3))}",
            "author": rng.choice(authors),
            "votes": rng.choice([None, *range(-2, 6)]),
            "weight": rng.randint(0, 20) / 4,  # sums of quarters are exact in any order
            "tag": rng.choice("abcdefg"),
        }
        sql.execute("INSERT INTO comments VALUES (?, ?, ?, ?, ?, ?)", list(comment.values()))
        documents[f"comments/{rng.getrandbits(48):x}"] = comment | {"ref": reference(f"posts/{comment['post']}")}
    return documents


def as_bag(rows):
    return sorted(repr(sorted(row.items())) for row in rows)


@pytest.mark.parametrize("paging", ["small", "usual"])
@pytest.mark.parametrize("number", range(3))
async def test_answers_are_sqlite_s(request, paging, number):
    if paging == "small":
        request.getfixturevalue("small_pages")
    sql = sqlite3.connect(":memory:")
    sql.row_factory = sqlite3.Row
    async with open_engine(edition="enterprise" if number % 2 else "standard") as engine:
        await engine.write(seed(random.Random(number), sql))
        for name, (statement, *stages) in CASES.items():
            expected = as_bag(map(dict, sql.execute(statement)))
            assert expected, name
            assert as_bag(await engine.run(*stages)) == expected, name
