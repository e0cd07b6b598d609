"""A report as Markdown, LaTeX, CSV and one self-contained HTML page. Users' text stays text in each."""

import base64
import io
import re
from pathlib import Path

import jinja2

from fbcc.storage.spreadsheets import to_csv

from . import plots, tables
from .report import COSTS, Report

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " "}
LATEX |= {character: "\\" + character for character in "&%$#_{}"}


def markdown(report: Report) -> str:
    def text(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", " ".join(cell.split()))

    parts = [f"# {text(report.study.name)}"]
    for table in tables.of(report):
        header, *rows = ([text(cell) for cell in row] for row in table.rows)
        lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
        parts += [f"## {text(table.title)}", "\n".join(f"| {' | '.join(line)} |" for line in lines)]
    return "\n\n".join([*parts, "\n".join(f"- {text(note)}" for note in tables.notes(report))]) + "\n"


def latex(report: Report) -> str:
    def text(cell: str) -> str:
        return cell.translate(str.maketrans(LATEX))

    lines = [r"% Needs \usepackage{booktabs}.", *(f"% {' '.join(note.split())}" for note in tables.notes(report))]
    for table in tables.of(report):
        header, *rows = (" & ".join(map(text, row)) + r" \\" for row in table.rows)
        lines += ["", r"\begin{table}", r"\centering", rf"\caption{{{text(table.title)}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.rows[0]) - 1)}}}", r"\toprule", header, r"\midrule"]
        lines += [*rows, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def summary_csv(report: Report) -> str:
    """Unrounded, with scores as fractions."""
    header = ["variant", "metric", "n", "failed", "mean", "margin", "difference", "difference_margin", "p"]
    rows: list[list[object]] = [[*header, "verdict", "published", "detectable", "seeds_needed"]]
    for outcome in report.outcomes:
        for metric in dict.fromkeys([*report.study.metrics, *COSTS]):
            mean, margin, n = outcome.estimate(metric) or (None, None, 0)
            paired, p, _, *power = report.differences.get((outcome.variant.name, metric), [None] * 5)
            verdict = report.verdict(outcome, metric) if metric in report.study.metrics else None
            figures = [n, len(outcome.failed), mean, margin, *(paired or (None, None))[:2], p]
            rows.append([outcome.variant.name, metric, *figures, verdict, report.published(outcome, metric), *power])
    return to_csv(rows)


def runs_csv(report: Report) -> str:
    metrics = list(dict.fromkeys([*report.study.metrics, *COSTS]))
    rows: list[list[object]] = [["variant", "seed", "run_id", *metrics, "failure"]]
    for name, runs in [*((outcome.variant.name, outcome) for outcome in report.outcomes), *report.earlier]:
        values = [runs.values(metric) for metric in metrics]
        for seed in sorted(runs.finished.keys() | runs.failed.keys()):
            run_id = runs.finished.get(seed, {}).get("run_id")
            rows.append([name, seed, run_id, *(v.get(seed) for v in values), runs.failed.get(seed)])
    return to_csv(rows)


def html(report: Report) -> str:
    pictures = {}
    for caption, figure in plots.pictures(report).items():
        figure.savefig(content := io.BytesIO(), format="png", dpi=130)
        pictures[caption] = base64.b64encode(content.getvalue()).decode()
    template = jinja2.Template((Path(__file__).parent / "report.html.jinja").read_text("utf-8"), autoescape=True)
    return template.render(study=report.study, tables=tables.of(report), notes=tables.notes(report), pictures=pictures)


FILES = {
    "report.html": html,
    "report.md": markdown,
    "report.tex": latex,
    "report.csv": summary_csv,
    "runs.csv": runs_csv,
}
