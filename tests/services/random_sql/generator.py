"""Writes one random query in two dialects.

Where they differ the text has `«Flink's|DuckDB's»`. A division or a cast that can fail stands only
under a condition that guards it, so any error is Windrow's fault.
"""

import random
import re
from dataclasses import dataclass

from .tables import COLUMNS, FORMATS, TABLES, TEXTS

TYPES = ["int", "int", "int", "text", "bool", "decimal", "double", "date"]
COMPARISONS = ["=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"]
SQL_TYPES = {of: sql for _, of, sql, _ in reversed(COLUMNS)}


@dataclass
class Scope:
    """The values that an expression can read, each with its type."""

    own: list
    outer: list
    # The aliases of whole tables, which have `kind` and `raw`.
    tables: list
    allows_subqueries: bool = True

    def plain(self):
        return Scope(self.own, self.outer, self.tables, False)


def query_of(seed):
    """The query for Windrow, and for DuckDB."""
    generator = Generator(random.Random(seed))
    types = [generator.pick(TYPES) for _ in range(generator.chance.randint(1, 3))]
    text = generator.query(types, [], 2)
    return [re.sub(r"«([^|»]*)\|([^»]*)»", side, text) for side in (r"\1", r"\2")]


class Generator:
    def __init__(self, chance):
        self.chance, self.aliases = chance, 0

    def pick(self, items):
        return self.chance.choice(items)

    def often(self, share):
        return self.chance.random() < share

    def literal(self, of):
        if self.often(0.06):
            return f"CAST(NULL AS {SQL_TYPES[of]})"
        number = self.chance.randint(0, 4)
        return {
            "int": str(number),
            "decimal": f"{number * 0.75:.2f}",
            "double": f"CAST({number * 0.5 + 0.25} AS DOUBLE)",
            "text": f"'{TEXTS[number]}'",
            "bool": self.pick(["TRUE", "FALSE"]),
            "date": f"DATE '2026-01-0{number + 1}'",
        }[of]

    def column(self, of, scope):
        values = scope.outer if scope.outer and self.often(0.25) else scope.own
        fitting = [text for text, its in values if its == of]
        return self.pick(fitting) if fitting else self.literal(of)

    def value(self, of, scope, depth):
        """`depth` bounds the nesting, of expressions and of subqueries."""
        if depth <= 0 or self.often(0.4):
            return self.literal(of) if self.often(0.15) else self.column(of, scope)
        if of == "bool" and self.often(0.7):
            return self.condition(scope, depth)

        def part(its=of):
            return self.value(its, scope, depth - 1)

        forms = [
            lambda: f"CASE WHEN {self.condition(scope, depth - 1)} THEN {part()} ELSE {part()} END",
            lambda: f"CASE {part('int')} WHEN 1 THEN {part()} WHEN 2 THEN {part()} END",
            lambda: f"COALESCE({part()}, {part()})",
            lambda: f"NULLIF({part()}, {part()})",
        ]
        if scope.allows_subqueries:
            forms.append(lambda: self.scalar_subquery(of, scope, depth - 1))
        forms += {
            "int": [
                lambda: f"({part()} {self.pick('+-')} {part()})",
                lambda: f"({part()} * 2)",
                lambda: f"MOD({part()}, 3)",
                lambda: f"«CHAR_LENGTH|LENGTH»({part('text')})",
                lambda: f"CAST(«|TRUNC»({part('decimal')}) AS INT)",
                lambda: "CASE WHEN {} THEN {} END".format(*self.guarded(scope)),
            ],
            "decimal": [
                lambda: f"({part()} {self.pick('+-')} {part(self.pick(['int', 'decimal']))})",
                lambda: f"CAST({part('int')} AS DECIMAL(8, 2))",
            ],
            "double": [lambda: f"({part()} + {part()})", lambda: f"CAST({part('int')} AS DOUBLE)"],
            "text": [
                lambda: f"UPPER({part()})",
                lambda: f"({part()} || {part()})",
                lambda: f"CAST({part('int')} AS STRING)",
            ],
        }.get(of, [])
        return self.pick(forms)()

    def guarded(self, scope):
        """A condition, and an integer that can be computed only where it holds."""
        if scope.tables and self.often(0.4):
            table = self.pick(scope.tables)
            return f"{table}.kind = 'n'", f"«CAST|TRY_CAST»({table}.raw AS INT)"
        divisor, dividend = self.column("int", scope), self.column("int", scope)
        return f"{divisor} <> 0", f"({dividend} «/ |// NULLIF(»{divisor}«|, 0)»)"

    def condition(self, scope, depth):
        of = self.pick(TYPES)

        def part(its=of):
            return self.value(its, scope, depth - 1)

        def comparable():
            numbers = ["int", "decimal", "double"]
            return self.pick(numbers) if of in numbers and self.often(0.2) else of

        def compared():
            other = comparable()
            right = self.literal(other) if self.often(0.4) else part(other)
            return f"{part()} {self.pick(COMPARISONS)} {right}"

        def listed(value):
            count = self.chance.randint(1, 5)
            items = [part() if self.often(0.2) else self.literal(of) for _ in range(count)]
            return f"{value} {self.pick(['', 'NOT '])}IN ({', '.join(items)})"

        def two_lists():
            value = self.column(of, scope)
            return f"{listed(value)} {self.pick(['AND', 'OR'])} {listed(value)}"

        def under_guard():
            guard, value = self.guarded(scope)
            test = f"{value} {self.pick(['> 0', '= 1', 'BETWEEN 1 AND 2', 'IN (0, 2)'])}"
            if self.often(0.3):
                return f"({guard}) IS NOT TRUE OR {test}"
            return f"({guard}) IS TRUE AND {test}" if "kind" in guard else f"{guard} AND {test}"

        def pair_in():
            # DuckDB's rows are equal where both have NULL, so they are given none.
            pair, rows = "COALESCE({}, 0), COALESCE({}, 1)", self.query(["int", "int"], [], 0)
            ours, theirs = pair.format(part("int"), part("int")), pair.format("c0", "c1")
            return f"({ours}) {negated}IN (SELECT {theirs} FROM ({rows}) AS two)"

        def inner():
            return self.condition(scope, depth - 1)

        negated = self.pick(["", "NOT "])
        forms = [
            compared,
            compared,
            compared,
            lambda: listed(part()),
            two_lists,
            under_guard,
            lambda: f"{part()} IS {negated}NULL",
            lambda: f"{part('bool')} IS {negated}{self.pick(['TRUE', 'FALSE'])}",
            lambda: f"{part('int')} {negated}BETWEEN {part('int')} AND {part('int')}",
            lambda: f"{part('text')} {negated}LIKE '{self.pick(['a%', '%b', '_'])}'",
        ]
        if depth > 0:
            forms += [
                lambda: f"{inner()} AND {inner()}",
                lambda: f"{inner()} OR {inner()}",
                lambda: f"NOT {inner()}",
            ]
        if depth > 0 and scope.allows_subqueries:
            outer = scope.own + scope.outer
            forms += [
                lambda: f"{negated}EXISTS ({self.query([of], outer, depth - 1)})",
                lambda: f"{part()} {negated}IN ({self.query([comparable()], outer, depth - 1)})",
            ] * 2
            forms.append(pair_in)
        return f"({self.pick(forms)()})"

    def scalar_subquery(self, of, scope, depth):
        outer = scope.own + scope.outer
        if self.often(0.2):
            return f"({self.select([of], outer, depth)} ORDER BY 1 DESC NULLS LAST LIMIT 1)"
        return f"({self.select([of], outer, depth, keys=0)})"

    def aggregate(self, of, scope):
        # An aggregate of nothing but outer columns would belong to the outer query.
        own = Scope(scope.own, [], scope.tables, False)
        distinct = "DISTINCT " if self.often(0.2) else ""
        clause = f" FILTER (WHERE {self.condition(own, 0)})" if self.often(0.15) else ""
        functions = ["MIN", "MAX"] + ["SUM"] * 2 * (of in ("int", "decimal", "double"))
        function = self.pick(functions + ["COUNT", "COUNT", "AVG"] * (of == "int"))
        if function == "COUNT":
            counted = distinct + self.value(self.pick(TYPES), own, 1) if self.often(0.6) else "*"
            return f"COUNT({counted}){clause}"
        call = f"{function}({distinct}{self.value(of, own, 1)}){clause}"
        return f"«|CAST(TRUNC(»{call}«|) AS BIGINT)»" if function == "AVG" else call

    def table(self, outer, depth):
        self.aliases += 1
        alias = f"t{self.aliases}"
        if depth > 0 and self.often(0.25):
            types = ["int"] + [self.pick(TYPES) for _ in range(self.chance.randint(0, 2))]
            columns = [(f"{alias}.c{at}", of) for at, of in enumerate(types)]
            return f"({self.query(types, outer, depth - 1)}) AS {alias}", columns, []
        name = f"{self.pick(list(TABLES))}«_{self.pick(FORMATS)}|»"
        columns = [(f"{alias}.{column}", of) for column, of, _, _ in COLUMNS if of]
        return f"{name} AS {alias}", columns, [alias]

    def source(self, outer, depth):
        if depth == 2 and self.often(0.06):
            return self.merged_source(outer)
        text, columns, tables = self.table(outer, depth)
        for _ in range(self.pick([0, 0, 1, 1, 2] if depth == 2 else [0, 0, 0, 1])):
            right, more, its_tables = self.table(outer, depth)
            kind = self.pick(["", "", "LEFT ", "LEFT ", "RIGHT ", "FULL ", "CROSS "])
            text += f" {kind}JOIN {right}"
            both = Scope(columns + more, [], tables + its_tables, kind == "")
            if kind != "CROSS ":
                terms = [self.link(columns, more) for _ in range(self.pick([0, 1, 1, 1, 1, 2]))]
                if not terms or self.often(0.3):
                    terms.append(self.condition(both, min(depth, 1)))
                text += " ON " + " AND ".join(terms)
            columns, tables = both.own, both.tables
        return text, Scope(columns, outer, tables)

    def merged_source(self, outer):
        """Joins whose key has a bare name. Subqueries have tables of their own with that name."""
        key = self.pick(["id", "i", "j"])
        text, columns, tables = self.table(outer, 0)
        for _ in range(self.pick([1, 1, 2])):
            right, more, its_tables = self.table(outer, 0)
            text += f" {self.pick(['', 'LEFT ', 'RIGHT ', 'FULL '])}JOIN {right} USING ({key})"
            columns, tables = columns + more, tables + its_tables
        # The engines differ on whether a bare key is the left one for the sake of GROUP BY.
        columns = [column for column in columns if not column[0].endswith(f".{key}")]
        return text, Scope(columns + [(key, "int")] * 3, outer, tables, False)

    def link(self, left, right):
        """Compares a value of one set of rows with one of another."""
        of = self.pick(["int", "int", "int", "text", "decimal"])
        ours, theirs = (self.column(of, Scope(side, [], [])) for side in (left, right))
        shift = " + 1" if of == "int" and self.often(0.2) else ""
        return f"{ours} {self.pick(['='] * 6 + COMPARISONS)} {theirs}{shift}"

    def select(self, types, outer, depth, keys=None):
        """With a number of `keys` it groups by so many."""
        source, scope = self.source(outer, depth)
        terms = [self.condition(scope, depth) for _ in range(self.pick([0, 0, 1, 1, 2]))]
        if outer and self.often(0.6):
            terms.append(self.link(scope.own, outer))
        text = f" FROM {source}" + (" WHERE " + " AND ".join(terms) if terms else "")
        if keys is None and self.often(0.3):
            keys = self.pick([0, 1, 1, 1, 2])
        if keys is not None:
            groups = sorted(set(self.chance.sample(scope.own, min(keys, len(scope.own)))))
            calls = [(self.aggregate(of, scope), of) for of in [*types, "int"]]
            listed = ", ".join(key for key, _ in groups)
            is_rolled = groups and not outer and self.often(0.1)
            if groups:
                text += f" GROUP BY ROLLUP ({listed})" if is_rolled else f" GROUP BY {listed}"
            scope = Scope(groups + calls, outer, [], False)
            # As in Flink, a rollup of no rows has no total.
            guard = "«| AND COUNT(*) > 0»" if is_rolled else ""
            if self.often(0.25):
                text += f" HAVING {self.condition(scope, 1)}{guard}"
            else:
                text += guard.replace("AND", "HAVING")
            # With no keys, only a selected aggregate makes the query one that groups.
            first = (
                calls[0][0]
                if self.often(0.6)
                else f"COALESCE({calls[0][0]}, {self.value(types[0], scope, 1)})"
            )
            values = [first] + [self.value(of, scope, 1) for of in types[1:]]
        else:
            values = [self.selected(of, scope, depth) for of in types]
        distinct = "DISTINCT " if self.often(0.12) else ""
        values = ", ".join(f"{value} AS c{at}" for at, value in enumerate(values))
        return f"SELECT {distinct}{values}{text}"

    def selected(self, of, scope, depth):
        if of != "int" or not self.often(0.08):
            return self.value(of, scope, depth)
        own = Scope(scope.own, [], [], False)
        key, order = (self.pick(scope.own)[0] for _ in range(2))
        function = self.pick(["RANK()", "DENSE_RANK()", f"SUM({self.column('int', own)})"])
        return f"{function} OVER (PARTITION BY {key} ORDER BY {order} NULLS FIRST)"

    def query(self, types, outer, depth):
        if depth > 0 and self.often(0.15):
            operator = self.pick(["UNION", "UNION ALL", "UNION ALL", "INTERSECT", "EXCEPT"])
            left, right = (self.select(types, outer, depth - 1) for _ in range(2))
            text = f"{left} {operator} {right}"
        else:
            text = self.select(types, outer, depth)
        if self.often(0.12):
            directions = ["ASC NULLS FIRST", "DESC NULLS LAST", "ASC NULLS LAST"]
            order = ", ".join(f"{at + 1} {self.pick(directions)}" for at in range(len(types)))
            offset = " OFFSET 1" if self.often(0.2) else ""
            text += f" ORDER BY {order} LIMIT {self.chance.randint(1, 5)}{offset}"
        return text
