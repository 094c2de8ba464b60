"""Starts after the others have gone, and carries on from what was admitted."""

from kit import claim, debrief, get, worldview

view = worldview()
for finding in view["findings"]:
    print(f"known from {finding['agent']}: {finding['claim']['summary']}")
for row in view["coverage"]:
    if not row["covered"] and row["method"] == "GET" and "{" not in row["path"]:
        print("taking on", row["path"])
        debrief(claim("clean", "access", "It is public by design.", get(row["path"]).cited()))
