"""Kill `paracap review` while two reviewers save, and time its page in Chromium with 100,000 items.

The catalogue repeats myntra's rows and photos under new names, and 4 in 5 of its descriptions are blank.
"""

import argparse
import csv
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import httpx
import psutil
from harness import data_folder
from playwright.sync_api import expect, sync_playwright

from paracap.core.files import read_json_lines
from paracap.core.workspace import Workspace
from paracap.pipeline.scaffold import create_workspace

KILLS = 20
# Seconds from a key's press to the first frame with the next item's text and photo.
STOPWATCH = """() => {
    window.seconds = [];
    let pressed = null;
    addEventListener("keydown", (event) => (pressed = event.timeStamp));
    document.getElementById("photo").addEventListener("load", () => {
        requestAnimationFrame(() => setTimeout(() => seconds.push((performance.now() - pressed) / 1000)));
    });
}"""


def make_shop(folder: Path, items: int) -> Workspace:
    source, images = data_folder() / "myntra", folder / "shop" / "images"
    with (source / "products.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    images.mkdir(parents=True)
    with (images.parent / "products.csv").open("w", encoding="utf-8", newline="") as file:
        sheet = csv.DictWriter(file, list(rows[0]))
        sheet.writeheader()
        for number, row in zip(range(items), cycle(rows)):
            if number < len(rows):
                shutil.copyfile(source / row["image"], images / f"{number}.jpg")
            else:
                os.link(images / f"{number % len(rows)}.jpg", images / f"{number}.jpg")
            text = "" if number % 5 else row["description"]
            sheet.writerow(row | {"id": f"item-{number}", "image": f"images/{number}.jpg", "description": text})
    return create_workspace(folder / "workspace", str(images.parent), None, "quick")


@contextmanager
def reviewing(workspace: Workspace, bundle: Path, port: int = 0) -> Iterator[tuple[psutil.Popen, int]]:
    """The process and its port, once it listens. It ends by SIGKILL."""
    command = [sys.executable, "-m", "paracap", "review", "--model", str(bundle), "--port", str(port)]
    process = psutil.Popen(command, cwd=workspace.root, stderr=subprocess.PIPE, text=True)
    try:
        said = ""
        while not (address := re.search(r"Listening on .*:(\d+)", said)):
            said += process.stderr.readline() or sys.exit(said)
        yield process, int(address[1])
    finally:
        process.kill()
        process.wait()


def save_until(done: threading.Event, reviewer: str, port: int, acknowledged: list[str]) -> int:
    """As the page does, it sends a request until that is answered. Returns how many saves it had to send again."""
    resent = set()
    with httpx.Client(base_url=f"http://127.0.0.1:{port}/api", timeout=60, trust_env=False) as client:

        def post(route: str, body: dict[str, Any]) -> httpx.Response | None:
            while not done.is_set():
                try:
                    return client.post(route, json=body)
                except httpx.TransportError:
                    resent.add(body.get("id"))
                    time.sleep(0.05)
            return None

        while answer := post("next", {"page": reviewer}):
            if item := answer.raise_for_status().json()["item"]:
                id_ = uuid4().hex
                edit = {"item": item["id"], "id": id_, "reviewer": reviewer, "action": "accept", "text": f"Edit {id_}."}
                # A restart forgets who holds what, so the two may meet on one item.
                if (saved := post("decide", item | edit)) and saved.status_code != httpx.codes.CONFLICT:
                    saved.raise_for_status()
                    acknowledged.append(id_)
    return len(resent - {None})


def kills(folder: Path, bundle: Path) -> dict[str, int]:
    workspace, rng, done = make_shop(folder, 5000), random.Random(0), threading.Event()
    acknowledged, lost = list[str](), set[str]()
    with reviewing(workspace, bundle) as (_, port):
        pass
    with ThreadPoolExecutor() as pool:
        reviewers = [pool.submit(save_until, done, f"{it} reviewer", port, acknowledged) for it in ("first", "second")]
        try:
            for _kill in range(KILLS):
                with reviewing(workspace, bundle, port):
                    enough = len(acknowledged) + 10
                    while len(acknowledged) < enough and not any(it.done() for it in reviewers):
                        time.sleep(0.01)
                    time.sleep(rng.uniform(0, 0.3))
                # Before any start can repair it.
                lost |= set(acknowledged) - set(re.findall(r"Edit (\w+)\.", workspace.reviews_file.read_text()))
        finally:
            done.set()
    entries = read_json_lines(workspace.reviews_file)
    return {
        "kills": KILLS,
        "acknowledged": len(acknowledged),
        "sent_again": sum(it.result() for it in reviewers),
        "lost": len(lost),
        "items_saved_twice": sum(count > 1 for count in Counter(it["item"] for it in entries).values()),
    }


def next_item(folder: Path, bundle: Path, items: int, decisions: int, head_start: float) -> dict[str, float]:
    workspace = make_shop(folder, items)
    expect.set_options(timeout=600_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"]).new_page()
        started = time.monotonic()
        with reviewing(workspace, bundle) as (process, port):
            listening = time.monotonic()
            page.goto(f"http://127.0.0.1:{port}/")
            page.get_by_label("What is your name?").fill("first reviewer")
            page.keyboard.press("Enter")
            expect(page.locator("#photo")).to_be_visible()
            first = time.monotonic()
            time.sleep(head_start)
            page.evaluate(STOPWATCH)
            for number in range(1, decisions + 1):
                expect(page.locator("#item")).to_have_attribute("aria-busy", "false")
                page.keyboard.press("a")
                expect(page.locator("#counts")).to_contain_text(f"{number} reviewed")
                expect(page.locator("#reject")).to_have_attribute("aria-disabled", "false")
            seconds, memory = page.evaluate("seconds"), process.memory_info().rss
    return {
        "items": items,
        "drafted": sum(it.read_bytes().count(b"\n") for it in workspace.state.glob("review/*.jsonl")),
        "start_seconds": listening - started,
        "first_item_seconds": first - started,
        "median_seconds": statistics.median(seconds),
        "worst_seconds": max(seconds),
        "memory_mb": memory / 1e6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["kills", "speed"])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--decisions", type=int, default=100)
    parser.add_argument("--head-start", type=float, default=0, help="Seconds, for a model slower than a key a second.")
    given = parser.parse_args()
    with TemporaryDirectory() as name:
        folder, bundle = Path(name), given.bundle.absolute()
        is_kills = given.what == "kills"
        print(
            json.dumps(
                kills(folder, bundle)
                if is_kills
                else next_item(folder, bundle, given.items, given.decisions, given.head_start)
            )
        )


if __name__ == "__main__":
    main()
