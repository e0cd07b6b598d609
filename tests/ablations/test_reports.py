import csv
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from fbcc.roots.ablations import document, plots, spreadsheets, tables
from fbcc.roots.ablations.effects import main_effects
from fbcc.roots.ablations.report import Outcome, compare_variants, record_look
from matplotlib.colors import to_hex

from fbcc.basics.errors import BadInput
from fbcc.experiments.looks import NO_LOOKS
from fbcc.methods.registry import get_settings_classes
from fbcc.model.model import Model
from fbcc.reports import document as pages
from fbcc.reports.latex import to_latex
from tests.methods.variants import ON_PIXELS
from tests.planted import write_pictures
from tests.support import stream_of


@pytest.mark.parametrize(
    ("name", "count"),
    [("components", 4), ("student-count", 4), ("imbalance", 2), ("student-architecture", 7), ("loss-weights", 13)],
)
def test_shipped_studies(load, name, count):
    study = load(name)
    assert len(study.variants) == count and study.variants[0].config == study.base
    assert {variant.config.method.assignment for variant in study.variants} == {"carried"}
    assert not study.published and study.metrics[0] == "global/acc"
    paper = load(name, "base=paper-cifar10", "data.name=digits", "teacher.arch=small", "method.student=tiny")
    assert {variant.config.method.assignment for variant in paper.variants} == {"heads"}


@pytest.mark.parametrize("name", ["components", "student-count", "clustering-methods"])
def test_variants_are_paired_by_the_same_split_and_the_same_first_weights(load, name):
    splits, teachers = set(), set()
    for config in (variant.config for variant in load(name).variants):
        stream = stream_of(config)
        splits.add(b"".join(part.scored.inputs.tobytes() for task in stream.tasks for part in task.scored_tasks))
        method = Model(config.planned_for(stream), stream.shape).method
        network = getattr(method, "teacher", None) or getattr(method, "encoder", None)
        teachers |= {first.detach().numpy().tobytes() for first in list(network.parameters() if network else ())[:1]}
    assert len(splits) == len(teachers) == 1


@pytest.mark.parametrize("name", ["clustering-methods", "supervised-methods", "plasticity-stability"])
def test_compared_methods_share_teacher_stream_and_schedule(load, name):
    configs = [variant.config for variant in load(name, "base=digits").variants]
    assert len({repr(config.method) for config in configs}) == len(configs) > 10
    assert all(
        (each.teacher, each.data, each.train) == (configs[0].teacher, configs[0].data, configs[0].train)
        for each in configs
    )


def test_published_figures_stand_only_beside_their_own_benchmark(load, tmp_path):
    for kind in range(10):
        write_pictures(tmp_path / "cifar" / str(kind), [kind], count=2)
    words = ["base=paper-cifar10", f"data.path={tmp_path / 'cifar'}", "teacher.arch=small", "method.student=tiny"]
    study = load("components", *words)
    assert study.published["no-distillation"] == pytest.approx({"known/acc": 0.6754, "known/forgetting": 0.0921})
    assert study.departures["teacher.arch"] == "small"
    assert not load("components", *words, "data.tasks=2").published


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("variants:\n a: {method.studnets: 2}", "in the variant a: unknown setting"),
        ("variants:\n a: {seed: 2}", "same for all variants"),
        ("variants: {a: {}}\nreference: b", "not a variant"),
        ("seeds: 9\ngrid: {train.epochs: {range: [1, 1000000000000]}}", "the limit is 2,000"),
        ("seeds: 2\n", "neither"),
        ("grid:\n train.epochs: {min: 1, max: 3}", r"write its bounds as {range: \[1, 3\]}"),
        (
            "variants: {a: {}, b: {method.weights.distillation: 0}}\ngrid: {method.weights.distillation: [0.5, 2]}",
            "the grid would replace method.weights.distillation in the variant b",
        ),
        ("method.name: kmeans\ngrid: {train.epochs: [1, 2]}", "train.epochs has no effect on this kmeans model"),
        ("method.distill_from: teacher\nvariants: {a: {}, b: {method.students: 5}}", "a and b are the same"),
    ],
)
def test_bad_studies(load, text, message):
    with pytest.raises(BadInput, match=message):
        load(text)


def result(accuracy):
    scores = {"known": {"matrix": [[1.0], [accuracy, accuracy]], "acc": accuracy, "forgetting": 1 - accuracy}}
    scores["known"]["by_task"] = [accuracy, accuracy]
    scores["heads/known"] = {"matrix": [[1.0]], "by_task": [], "acc": accuracy / 2}
    return {
        "stored": {"images": 0, "bytes": 4000},
        "run_id": "r",
        "versions": ["0.3.0"],
        "scores": scores,
        "parameters": {"total": 1000},
        "newest_task": {},
        "seconds": 2,
        "warnings": [],
        "weights": None,
    }


def test_every_format_has_the_figures_and_keeps_names_as_text(load):
    odd = "=1+1 <b>$\\x$ | 50%_"
    study = load(
        "metrics: [known, known/forgetting]\nseeds: 3\n"
        f"variants:\n  plain: {{}}\n  '{odd}': {{method.students: 2}}\n  broken: {{}}"
    )
    values = [[0.5, 0.6, 0.7], [0.70, 0.81, 0.89], []]
    outcomes = [
        Outcome(dict(enumerate(map(result, found))), {} if found else dict.fromkeys(range(3), "it <i>broke"), variant)
        for variant, found in zip(study.variants, values, strict=True)
    ]
    report = compare_variants(study, outcomes)
    written = document.build_document([report])
    accuracy, forgetting, _, settings = tables.build_tables(report)
    assert accuracy.rows == [
        ["variant", "n", "mean", "difference", "p", "verdict", "by heads"],
        ["plain", "3", "60.0 ± 24.8", "-", "-", "reference", "30.0"],
        [odd, "3", "80.0 ± 23.7", "+20.0 ± 2.5", "0.0017", "better", "40.0"],
        ["broken", "0 (3 failed)", "-", "-", "-", "failed", "-"],
    ]
    assert settings.rows == [["setting", "plain", odd, "broken"], ["method.students", "3", "2", "3"]]
    assert forgetting.rows[2][3:6] == ["-20.0 ± 2.5", "0.0017", "better"]

    assert r"| =1+1 \<b\>\$\\x\$ \| 50%\_ | 3 | 80.0 ± 23.7 |" in pages.to_markdown(written)
    assert r"\$\textbackslash{}x\$ \textbar{} 50\%\_ & 3 & 80.0 $\pm$ 23.7" in to_latex(written)
    files = pages.render_files(written, {})
    page = files["report.html"].decode()
    assert set(re.findall(r'<a href="(.*?)"', page)) == files.keys() - {"report.html"}
    assert "<b>" not in page and "<i>" not in page and "http" not in page.split("base64")[0] and page.count("<img") == 2
    rows = {
        (row["variant"], row["metric"]): row
        for row in csv.DictReader(io.StringIO(spreadsheets.format_summary_csv([report])))
    }
    assert float(rows[f"'{odd}", "known/acc"]["difference"]) == pytest.approx(0.2)


def test_the_methods_study_gives_every_method_the_same_teacher_seeds_and_epochs(load):
    study = load("clustering-methods", "method.students=2")
    assert {variant.config.method.name for variant in study.variants} == {
        name for name, method in get_settings_classes().items() if not method.supervised and name in ON_PIXELS
    } | {"co2l", "ocdnet"}
    assert all(each.config.method.supervised == ("labels" in each.name) for each in study.variants)
    assert not any(variant.refusal for variant in study.variants) and study.variants[0].config.method.students == 2
    assert all(each.config.model_copy(update={"method": study.base.method}) == study.base for each in study.variants)
    refused = [variant.name for variant in load("clustering-methods", "scale.workers=2").variants if variant.refusal]
    assert refused == ["stam"]


@pytest.fixture
def grid(load):
    """M adds 10 points whatever the student, which adds nothing."""
    study = load("metrics: known\nseeds: 4\ngrid: {method.student: [tiny, small, medium], method.students: [2, 3]}")
    random, outcomes = np.random.default_rng(0), []
    for variant in study.variants:
        values = 0.1 * variant.config.method.students + 0.1 * np.arange(4) + random.normal(0, 0.002, 4)
        outcomes.append(Outcome(dict(enumerate(map(result, values))), {}, variant))
    return compare_variants(study, outcomes)


def test_a_grid_says_which_factor_matters(grid):
    written = document.build_document([grid])
    assert written.outcome[0] == "method.student changes known/acc by less than 1 point."
    strict = compare_variants(replace(grid.study, margin=0.0001), grid.outcomes)
    assert document.write_conclusions(strict)[0].startswith(
        "method.student shows no clear effect on known/acc; this study would have"
    )
    assert re.fullmatch(
        r"method.students matters: 2 is (9.9|10.0|10.1) ± 0.\d points worse in known/acc than 3.", written.outcome[1]
    )
    pivot = written.tables[1].rows
    assert pivot[0] == ["method.student", "method.students=2", "method.students=3"]
    assert [[row[0], *(round(float(cell.split()[0])) for cell in row[1:])] for row in pivot[1:]] == [
        [name, 35, 45] for name in ("tiny", "small", "medium")
    ]
    rows = list(csv.DictReader(io.StringIO(spreadsheets.format_runs_csv([grid]))))
    assert len({(row["method.student"], row["method.students"], row["seed"]) for row in rows}) == 24


def test_the_csv_has_the_main_effects(grid):
    rows = {row["variant"]: row for row in csv.DictReader(io.StringIO(spreadsheets.format_summary_csv([grid])))}
    effect = rows["main effect of method.students: 3 to 2"]
    assert (float(effect["difference"]), effect["verdict"]) == (pytest.approx(-0.1, abs=0.004), "worse")


def test_a_failed_cell_tilts_no_main_effect(grid):
    next(each for each in grid.outcomes if each.variant.name == "student=tiny students=2").finished.clear()
    assert [effect.difference.estimate.mean for effect in main_effects(grid, "known/acc")] == pytest.approx(
        [0, 0, -0.1], abs=0.004
    )


def test_the_latex_is_a_booktabs_table_with_a_caption_and_its_own_label(grid):
    text = to_latex(document.build_document([grid]))
    assert len(set(re.findall(r"\\label{(tab:[a-z0-9-]+)}", text))) == text.count(r"\begin{table}[htbp]") > 4
    pivot = next(table for table in text.split("\n\n") if "method.students=2 &" in table)
    lines = re.sub(r"\d+\.\d \$\\pm\$ \d+\.\d", "MEAN", pivot).splitlines()
    assert re.fullmatch(r"\\caption{[^%]*known/acc in \\%[^%]*means of 4 seeds[^%]*(\\%[^%]*)?}", lines[2])
    assert lines[:2] + lines[4:] == [
        r"\begin{table}[htbp]",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"method.student & method.students=2 & method.students=3 \\",
        r"\midrule",
        *(rf"{student} & MEAN & MEAN \\" for student in ("tiny", "small", "medium")),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    for columns, body in re.findall(r"\\begin{tabular}{(\w+)}(.*?)\\end{tabular}", text, re.DOTALL):
        assert {row.count("&") + 1 for row in body.splitlines() if "&" in row} == {len(columns)}
        assert len(columns) <= 7  # More do not fit a page.


def test_the_plot_over_tasks_draws_each_of_many_variants_in_its_own_colour(load):
    study = load("metrics: known\nseeds: 1\nmethod.name: stam\ngrid: {method.matches: {range: [1, 12]}}")
    outcomes = [Outcome({0: result(n / 20)}, {}, variant) for n, variant in enumerate(study.variants)]
    lines = plots.draw_plots([compare_variants(study, outcomes)])[-1].figure.axes[0].lines
    assert len({to_hex(line.get_color()) for line in lines}) == len({line.get_ydata()[-1] for line in lines}) == 12


def test_the_report_lists_a_difference_that_nobody_typed_and_says_only_what_holds_for_every_row(load, tmp_path):
    (tmp_path / "base.yaml").write_text("methods.cassle.train.first_epochs: 24\nbase: digits")
    study = load(
        "metrics: known\nvariants: {ours: {}, rival: {method.name: cassle}, long: {train.epochs: 9, data.tasks: 2}}",
        f"base={tmp_path / 'base.yaml'}",
    )
    study = replace(study, departures={"train.epochs": 2, "train.batch_size": 16})
    written = document.build_document(
        [compare_variants(study, [Outcome({0: result(0.5)}, {}, v) for v in study.variants])]
    )
    rows = {key: values for key, *values in written.tables[-1].rows}
    assert rows["train.first_epochs"][1] == "24" and rows["train.epochs"] == ["2", "2", "9"]
    assert rows["method.students"] == ["3", "-", "3"] and "train.batch_size" not in rows
    latex = to_latex(written)
    assert r"with train.batch\_size=16. Seeds" in latex and r"rival has train.first\_epochs=24 where ours has" in latex
    assert "in 2 tasks: long." in latex and "digits, cut as each variant says: means of 1 seed," in latex


def planted(study, means, random, noise=0.01):
    luck = random.normal(0, 0.05, len(study.seeds))
    scores = [mean + luck + random.normal(0, noise, len(luck)) for mean in means]
    outcomes = [
        Outcome(dict(enumerate(map(result, row))), {}, v) for row, v in zip(scores, study.variants, strict=True)
    ]
    return compare_variants(study, outcomes)


def test_the_best_is_compared_with_the_runner_up(load):
    study, random = (
        load("metrics: known\ngrid: {method.students: [3, 2, 4, 5]}", "data.tasks=5"),
        np.random.default_rng(0),
    )
    sentences = document.write_conclusions(planted(study, [0.5, 0.8, 0.802, 0.7], random))
    assert re.search(r"from students=[24]\. These cannot be told from it: students=[24]\.$", " ".join(sentences))
    assert "clearly ahead" in document.write_conclusions(planted(study, [0.5, 0.8, 0.9, 0.7], random))[-1]

    def claims_a_difference(report):
        return len(report.find_best()[1]) < 3 or any(each.is_significant for each in report.differences.values())

    assert np.mean([claims_a_difference(planted(study, [0.5] * 4, random)) for _ in range(400)]) < 0.075


def test_a_study_pays_for_more_seeds_and_for_variants_that_it_has_dropped(load):
    def look(names, seeds, looks):
        study = load(f"metrics: known\nseeds: {seeds}\ngrid: {{method.students: {names}}}", "data.tasks=5")
        outcomes = planted(study, [0.5, 0.53, 0.5][: len(names)], np.random.default_rng(0)).outcomes
        report = compare_variants(study, outcomes, record_look([study], looks))
        return report.looks, report.differences["students=2", "known/acc"].p

    first, p = look([3, 2], 8, NO_LOOKS)
    assert look([3, 2], 8, first)[1] == look([3, 2], 8, look([3, 2], 1, NO_LOOKS)[0])[1] == p
    assert look([3, 2], 8, look([3, 2], 5, NO_LOOKS)[0])[1] == pytest.approx(8 * p)
    assert look([3, 2], 8, look([3, 2, 4], 8, NO_LOOKS)[0])[1] == pytest.approx(2 * p)
