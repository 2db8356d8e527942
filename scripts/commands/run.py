"""Run a whole experiment from one YAML file, ending in DIR/report/index.html. Finished stages are reused.
The shipped recipes are table1, table2, table3 and ablation."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from qspt.scripts.arguments import add_out, exit_status

if TYPE_CHECKING:
    from qspt.scripts.recipes.folders import Stage

PARTS = ("codecs", "tokens", "slms", "evaluations", "features", "report")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help="a name or a YAML file; join several with +")
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help="changes to the recipe")
    add_out(parser)
    parser.add_argument("--dry-run", action="store_true", help="print the plan and its commands, and stop")


def run(args: argparse.Namespace) -> int:
    from qspt.core.progress import log
    from qspt.core.run import FAILURES, Failure, claim_folder, read_failures, record_settings, write_failures
    from qspt.scripts.recipes.plan import Plan
    from qspt.scripts.recipes.recipe import load_recipe
    from qspt.scripts.stages import run_stage, shell_line

    out: Path = args.out
    plan = Plan(load_recipe(args.recipe, args.overrides), out, allow_absent=args.dry_run)
    report = ["report", *(str(stage.folder) for stage in plan.evaluations), f"--out={out / 'report'}"]
    # An evaluation's failures are tried again. Another stage's stand, since later stages were built on them.
    retried = [stage for stage in plan.evaluations if (stage.folder / FAILURES).exists()]
    due = [stage for stage in plan.stages if not stage.is_finished() or stage in retried]

    def heading(stage: "Stage") -> str:
        state = "finished" if stage not in due else "to resume" if stage.folder.exists() else "to run"
        return f"[{plan.stages.index(stage) + 1}/{len(plan.stages)}] {stage.folder.relative_to(out)}: {state}"

    if args.dry_run:
        for stage in plan.stages:
            print(
                f"# {heading(stage)}\n{'' if stage in due else '# '}{shell_line(stage.words, stage.launch)}"
            )
        print(f"# The report\n{shell_line(report)}")
        return 0

    from qspt.scripts.recipes.checks import check_stages

    with claim_folder(out, parts=PARTS):  # The commands of a dry run may have made those.
        check_stages(due, {str(stage.folder) for stage in plan.stages})
        record_settings(out, "run", {})
        for stage in plan.stages:
            log.info(heading(stage))
            if stage in due:
                log.info(shell_line(stage.words, stage.launch))
                stage.start()
                run_stage(stage.words, stage.launch)
                stage.finish()
        run_stage(report)
        failures = [
            Failure(failure.id, f"{stage.folder.relative_to(out)}: {failure.cause}")
            for stage in plan.stages
            for failure in read_failures(stage.folder)
        ]
        write_failures(out, failures)
    print(out / "report" / "index.html")
    return exit_status(failures, out)
