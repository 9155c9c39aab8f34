import json
import subprocess
import sys

from kyutai import LARGE


def test_the_large_models_shapes_are_timed(models, tmp_path):
    """Prints the figures, and judges none. Fusing takes too long to compile here: `tritone bench` does that."""
    command = ["bench", "--runtimes", "eager", "tensorrt", "--model", models(LARGE).folder, "--json", tmp_path / "out"]
    subprocess.run([sys.executable, "-m", "tritone_cli", *command], check=True)
    times = json.loads((tmp_path / "out").read_text())["step_ms"]
    assert [(way, *stages["all"]) for way, stages in times.items()] == [(way, "1", "8", "32") for way in command[2:4]]
