"""Evaluates expressions with HTCondor's own library, for src/classad/tests/oracle.rs.

Reads MY, TARGET and then one expression on each line. Prints one value on each line.
"""

import importlib
import json
import math
import os
import struct
import sys

os.environ["CONDOR_CONFIG"] = "ONLY_ENV"
# Loading this turns on the matchmaker's scoping, and HTCondor's own functions.
importlib.import_module("htcondor2")
classad = importlib.import_module("classad2")


def canonical(text, my, target):
    """Asks ClassAd expressions about the value, since the binding cannot convert every kind."""

    def ask(question):
        my["Answer"] = classad.ExprTree(question)
        return classad.ExprTree("MY.Answer").eval(my, target)

    if ask(f"isList({text})") is True:
        items = (canonical(f"({text})[{i}]", my, target) for i in range(ask(f"size({text})")))
        return "{" + ",".join(items) + "}"
    if ask(f"isClassAd({text})") is True:
        return "ad"
    if ask(f"isAbsTime({text}) || isRelTime({text})") is True:
        return "time"
    value = ask(text)
    if isinstance(value, classad.Value):
        return value.name.lower()
    if isinstance(value, float):
        return "nan" if math.isnan(value) else "real " + struct.pack(">d", value).hex()
    return json.dumps(value, ensure_ascii=False)


def main():
    my, target = (classad.ClassAd(sys.stdin.readline()) for _ in range(2))
    for line in sys.stdin:
        try:
            classad.ClassAd(f"[ a = {line} ]")
        except classad.ClassAdException:
            print("unparsable", flush=True)
            continue
        try:
            print(canonical(line.strip(), my, target), flush=True)
        except (classad.ClassAdException, RuntimeError):
            print("error", flush=True)


main()
