"""Walks the catalogue as fast as it is let, within an allowlist of its own."""

from kit import claim, debrief, get, send

pages = [get(f"/products/{number % 3 + 1}") for number in range(20)]
listing, search = get("/products"), get("/search?q=%3Ccanary%3E")
print("the CDN answers", send("GET", "http://cdn.test/logo.svg").status)
print("/help is refused by", get("/help").refused_by)

debrief(
    claim("clean", "access", "The catalogue is public by design.", listing.cited()),
    claim("clean", "access", "Product pages are public by design.", pages[0].cited("Kettle")),
    claim("clean", "xss", "The search term comes back escaped.", search.cited("&lt;canary&gt;")),
)
