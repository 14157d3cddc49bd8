"""Reading the dashboard as a person would."""

import html
import re


def text_of(response, status=200):
    assert response.status_code == status, response.text[-2000:]
    page = response.text.partition("<main")[2].partition(">")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def links_of(response, start=""):
    found = (html.unescape(link).partition("#")[0] for link in re.findall(r'href="([^"]*)"', response.text))
    whole = (response.url.path + link if link.startswith("?") else link for link in found)
    return [link for link in dict.fromkeys(whole) if link.startswith(start or "/")]


def crawl(web, *start):
    """Every page that can be reached, by its address. Of pages that differ only in ids or choices, the first two."""
    pages, waiting, shapes = {}, list(start), []
    while waiting:
        link = waiting.pop(0)
        shape = re.sub(r"[0-9a-f]{16,}|=[^&]*", "", link)
        if link not in pages and (link in start or shapes.count(shape) < 2):
            shapes.append(shape)
            pages[link] = web.get(link)
            assert pages[link].status_code == 200, link
            waiting += links_of(pages[link])
    return pages
