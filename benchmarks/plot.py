"""Draw docs/quality.png from the table of recipes in docs/benchmarks.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
SUITES = {"cave-dd": "Dual disperser", "cave-sd": "Single disperser", "video": "Video"}


def main() -> None:
    text = (DOCS / "benchmarks.md").read_text()
    figure = Figure((11, 3.2), layout="constrained")
    for axes, (suite, title) in zip(figure.subplots(1, 3), SUITES.items(), strict=True):
        usual, *ours = re.search(rf"^\| `{suite}` \|[^|]*\|(.*)\|$", text, re.M)[1].split("|")
        scores, times = zip(*(map(float, cell.split(",")) for cell in ours[:2]), strict=True)
        axes.semilogx(times, scores, "o-")
        axes.plot(1, float(usual), "s", color="grey")
        points = zip(
            ("fast", "default", "usual GAP-TV"),
            (*times, 1),
            (*scores, float(usual)),
            strict=True,
        )
        for name, *point in points:
            axes.annotate(name, point, (6, -10), textcoords="offset points")
        axes.set(title=title, xlabel="Time, in runs of the usual GAP-TV script", ylabel="PSNR, dB")
        axes.margins(0.2, 0.12)
    figure.savefig(DOCS / "quality.png", dpi=80)


if __name__ == "__main__":
    main()
