"""A downloaded page as plain text."""

import codecs
import html
import re
from contextlib import suppress
from urllib.parse import urljoin

from machine_core import MachineError

from .download import Page

TEXT_TYPE = re.compile(r"text/.*|application/(?:.*\+)?(?:json|xml|yaml|javascript)|")
CHARSET = re.compile(r"""charset=["']?([\w-]+)""", re.IGNORECASE)
# Whatever opens here also matches, at worst at the page's end, so time is linear. html.parser's can be quadratic.
MARKUP = re.compile(
    r"""
      <!-- .*? (?: --> | \Z )
    | <(?P<unseen> script | style | template ) (?=[\s>]) .*? (?: </(?P=unseen)\s*> | \Z )
    | <(?P<tag> [/!?]?[a-z][\w-]* ) (?P<attributes> (?> =\s*+"[^"]*+"? | =\s*+'[^']*+'? | [^>] )*+ ) >?
    | (?P<text> .[^<]* )
    """,
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
HREF = re.compile(r"""\shref=["']?([^"'\s#][^"'\s]{0,500})""", re.IGNORECASE)
BLOCK = re.compile(r"/?(?:article|blockquote|br|d[dlt]|div|footer|h[1-6r]|header|li|nav|[ou]l|p|pre|section|title|tr)")


def text_of(page: Page) -> str:
    media_type = page.content_type.partition(";")[0].strip().lower()
    if not TEXT_TYPE.fullmatch(media_type):
        raise MachineError(f"{page.url} is {media_type:.80}, not text. Look for a web page with the same content.")
    text = decoded(page)
    return without_markup(text, page.url) if "html" in media_type else text


def decoded(page: Page) -> str:
    if page.body.startswith(codecs.BOM_UTF8):
        return page.body.decode("utf-8-sig", "replace")
    declared = CHARSET.search(page.content_type) or CHARSET.search(page.body[:1024].decode("latin-1"))
    with suppress(LookupError, UnicodeError):
        # These two are codecs to Python but no page's encoding, and take quadratic time.
        if declared and codecs.lookup(declared[1]).name not in ("punycode", "idna"):
            return page.body.decode(declared[1], "replace")
    return page.body.decode(errors="replace")


def without_markup(source: str, url: str) -> str:
    """A line for each block, and each link's URL after its text, so that the model can follow it."""
    parts, link, preformatted = [], "", False
    for match in MARKUP.finditer(source):
        tag = (match["tag"] or "").lower()
        if text := match["text"]:
            parts.append(html.unescape(text if preformatted else re.sub(r"\s+", " ", text)))
        elif tag == "a":
            link = link_in(match["attributes"], url)
        elif tag == "/a" and link:
            parts.append(f" <{link}>")
            link = ""
        elif tag in ("td", "th"):
            parts.append("| ")
        elif tag in ("/td", "/th"):
            parts.append(" ")
        elif BLOCK.fullmatch(tag):
            parts.append("\n")
            preformatted = tag == "pre" or (preformatted and tag != "/pre")
    return "\n".join(line.rstrip() for line in "".join(parts).splitlines() if line.strip())


def link_in(attributes: str, page_url: str) -> str:
    with suppress(ValueError):
        if href := HREF.search(attributes):
            link = urljoin(page_url[:2000], html.unescape(href[1]))
            return link if link.startswith(("http://", "https://")) and len(link) <= 500 else ""
    return ""
