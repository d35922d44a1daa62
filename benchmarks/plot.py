"""Draws the speed-ups in docs/internals/performance.md, into docs/images/performance.svg."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"
#: | work | pgm's time | peer | its time | ratio | target |
TIMED_ROW = re.compile(
    r"^\| ([^|]+) \| [\d.]+ [mµn]?s \| ([^|]+) \| [^|]+ \| ([\d.]+) \|[^|]*\|$", re.M
)

if __name__ == "__main__":
    page = (DOCS / "internals/performance.md").read_text(encoding="utf-8")
    rows = TIMED_ROW.findall(page.split("\n## Each network")[0])[::-1]
    ratios = [float(ratio) for *_, ratio in rows]
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "pgm", "font.size": 9}
    figure, axes = plt.subplots(figsize=(9, 0.24 * len(rows) + 0.8), layout="constrained")
    labels = [f"{work} ({peer})".replace("`", "") for work, peer, _ in rows]
    bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color="#0072B2")
    axes.bar_label(bars, [f"{ratio:g}" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.5, 4 * max(ratios)), xlabel="the peer's time over pgm's")
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "performance.svg", metadata={"Date": None, "Creator": None})
