"""Calls, allocation, JSON and regular expressions."""

import json
import re


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


for _ in range(70):
    fibonacci(25)
    json.loads(json.dumps([{"number": i, "text": str(i)} for i in range(20_000)]))
    re.findall(r"\w+", "some words " * 20_000)
