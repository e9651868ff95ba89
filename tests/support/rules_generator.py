"""Random expressions of the rules language, mostly well typed, so that most have a value.

None uses `resource`: Google's emulator first tries a rule without it, and misjudges a list that holds a part of it.
"""

import re

# In a template, <kind> is filled with an expression of that kind. The first few of each kind have no holes.
TEMPLATES = {
    "int": """
        0 | 1 | 2 | 3 | 7 | (-5) | 9223372036854775807 | request.auth.token.level
        (<int> + <int>) | (<int> - <int>) | (<int> * <int>) | (<int> / <int>) | (<int> % <int>) | (-(<int>))
        <string>.size() | <list>.size() | <set>.size() | <map>.size() | <bytes>.size() | int(<float>) | int(<string>)
        math.abs(<int>) | math.round(<float>) | <time>.year() | <time>.dayOfWeek() | <time>.dayOfYear()
        <time>.hours() | <time>.toMillis() | <time>.nanos() | <duration>.seconds() | <duration>.nanos()
    """,
    "float": """
        0.5 | 2.5 | (-1.25) | 1000000.125 | 0.0001
        (<float> + <number>) | (<number> * <float>) | (<float> / <number>) | (<float> % <number>) | math.abs(<float>)
        math.sqrt(<number>) | math.floor(<number>) | math.ceil(<number>) | float(<int>)
    """,
    "number": "1 | 0.5 | <int> | <float>",
    "string": """
        '' | 'a' | 'ab' | 'a,b,,c' | ' Ann ' | 'é😀' | '12' | id | request.auth.uid
        (<string> + <string>) | <string>.lower() | <string>.upper() | <string>.trim() | 'banana'[<int>]
        'banana'[<int>:<int>] | <string>.replace(<pattern>, '-') | string(<int>) | string(<bool>)
        <list>.join(<string>) | <bytes>.toHexString() | <bytes>.toBase64() | string(<path>)
    """,
    "pattern": "'a' | '[a-c]+' | ',' | '.*' | '(?i)ann' | '\\\\s' | '[0-9]{2}'",
    "bytes": r"""
        b'' | b'ab' | b'\xff\000'
        <string>.toUtf8() | hashing.md5(<string>) | hashing.sha256(<bytes>) | hashing.crc32(<bytes>)
        hashing.crc32c(<string>)
    """,
    "element": "1 | 'a' | true | null | <int> | <string> | <bool> | <list>",
    "list": """
        [] | [1, 2, 3] | ['a', 'b'] | request.auth.token.teams
        [<element>] | [<element>, <element>] | <list>.concat(<list>) | <list>.removeAll(<list>) | <list>[<int>:<int>]
        <string>.split(<pattern>) | <map>.keys()
    """,
    "set": """
        [].toSet() | ['a', 1].toSet()
        <list>.toSet() | <set>.union(<set>) | <set>.intersection(<set>) | <set>.difference(<set>)
        <map>.diff(<map>).addedKeys() | <map>.diff(<map>).removedKeys() | <map>.diff(<map>).changedKeys()
        <map>.diff(<map>).affectedKeys() | <map>.diff(<map>).unchangedKeys()
    """,
    "map": "{} | {'a': 1} | {'a': 'x', 'ab': {'a': 2}} | {<string>: <element>} | {'a': <element>, 'b': <element>}",
    "time": """
        timestamp.value(1709212455016) | timestamp.value(0) | timestamp.date(1999, 12, 31)
        (<time> + <duration>) | (<time> - <duration>) | <time>.date() | timestamp.date(2024, <int>, <int>)
    """,
    "duration": """
        duration.value(90, 'm') | duration.value(-1500, 'ms')
        duration.value(<int>, 'd') | (<time> - <time>) | (<duration> + <duration>) | <time>.time()
        duration.abs(<duration>)
    """,
    "path": "(/a/b) | request.path | (/a/$(<int>)) | (/x/$(<path>))",
    "any": """
        null | 1 | <int> | <string> | <bool> | <list> | <set> | <map> | <time> | <bytes> | <path>
        <map>.get(<string>, <element>) | <map>[<string>] | <list>[<int>] | first(<any>, <any>)
        (<bool> ? <any> : <any>)
    """,
    "bool": """
        true | false
        (<bool> && <bool>) | (<bool> OR <bool>) | (<any> && <bool>) | (<any> OR <bool>) | (!<bool>) | (<any> == <any>)
        (<number> < <number>) | (<number> >= <number>) | (<number> != <number>) | (<string> <= <string>)
        (<time> > <time>) | (<duration> < <duration>) | (<any> < <any>) | (<element> in <list>) | (<element> in <set>)
        (<string> in <map>) | <list>.hasAll(<list>) | <list>.hasAny(<list>) | <list>.hasOnly(<list>)
        <set>.hasAll(<list>) | <set>.hasOnly(<set>) | <string>.matches(<pattern>) | (<any> is string)
        (<any> is number) | (<any> is list) | (<any> is map) | (<set> == <set>) | (<list> == <list>)
    """,
}
_HOLE = re.compile(r"<([a-z]+)>")


def generate(random, kind, depth, templates=TEMPLATES):
    choices = [choice.strip() for choice in re.split(r" \| |\n", templates[kind]) if choice.strip()]
    closed = [choice for choice in choices if not _HOLE.search(choice)]
    opened = [choice for choice in choices if choice not in closed]
    template = random.choice((closed or opened) if depth <= 0 else (opened if random.random() < 0.8 else 0) or choices)
    return _HOLE.sub(lambda hole: generate(random, hole[1], depth - 1, templates), template.replace(" OR ", " || "))
