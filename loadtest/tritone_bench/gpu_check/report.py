"""The check's results in words, as they come and at the end."""

from typing import Any

from tritone_loadtest.reports.tables import as_list

NEWS = "gpu-check news: "  # starts a line of JSON from a part, among whatever its libraries print
_ONE_STREAM = "1x1"

Results = dict[str, Any]


def heading(results: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    models = "Tiny models" if results["tiny"] else "Models of the published sizes"
    return f"{models} with random weights, on {results['device']}. {versions}"


def news(found: Results) -> str:
    lines = []
    if "first_audio_s" in found:
        lines.append(
            f"first audio {found['first_audio_s']:.1f} s after the part began, with {found['slots']} slots"
        )
    for stage, (captured, launches) in found.get("graphs", {}).items():
        lines.append(f"{stage}: graphs: {captured} of {launches}")
    for stage, agreements in found.get("against_float32", {}).items():
        lines.append(f"{stage} against eager float32: {_worst(agreements)}")
    for stage, check in found.get("equal", {}).items():
        lines.append(f"{stage}: {check}")
    for key, label in (("times_ms", "ms"), ("plain_times_ms", "ms without graphs")):
        for stage, operations in found.get(key, {}).items():
            for operation, times in operations.items():
                cells = "  ".join(f"{shape} {ms:.2f}" for shape, ms in times.items())
                lines.append(f"{stage} {operation}, {label}: {cells}")
    for name, figures in found.get("loads", {}).items():
        lines.append(f"{name}: {_heard(figures)}")
    if "skipped" in found:
        lines.append(f"skipped: {found['skipped']}")
    for what, error in found.get("errors", {}).items():
        lines.append(f"FAILED: {what}: {error}")
    if "seconds" in found:
        lines.append(f"{found['status']} after {found['seconds']:.0f} s")
    return "".join(f"{line}\n" for line in lines)


def summary(results: Results) -> str:
    """A frame is temporal, depth and the codec for one stream. Eager is torch with no graphs and no fusing."""
    rows = [
        [
            "Part",
            "",
            "A frame",
            "Against eager",
            "p95 at 10/s",
            "At 20/s",
            "Burst, mean",
            "Underruns",
        ]
    ]
    for name, part in results["parts"].items():
        if part["status"] == "skipped":
            continue
        frame_ms = _frame_ms(part.get("times_ms", {}))
        plain = (
            results["parts"].get(f"{name.partition('/')[0]}/graphs", {}).get("plain_times_ms", {})
        )
        eager_ms = _frame_ms(plain)
        loads = part.get("loads", {})
        rows.append(
            [
                name,
                part["status"],
                _ms(frame_ms),
                f"{eager_ms / frame_ms:.1f}x" if frame_ms and eager_ms else "-",
                _ms(loads.get("10/s", {}).get("first_audio_p95_ms")),
                _ms(loads.get("20/s", {}).get("first_audio_p95_ms")),
                _ms(loads.get("burst", {}).get("first_audio_mean_ms")),
                str(sum(figures["underruns"] for figures in loads.values())) if loads else "-",
            ]
        )
    return as_list(rows)


def _frame_ms(times: Results) -> float | None:
    if not {"frame", "codec"} <= times.keys():
        return None
    return times["frame"]["step"][_ONE_STREAM] + times["codec"]["step"][_ONE_STREAM]


def _worst(agreements: list[Results]) -> str:
    values = [agreement["value"] for agreement in agreements]
    if agreements[0]["measure"] == "dB":
        return f"{min(values):.0f} dB in the worst of {len(values)} shapes"
    return f"draws off by {max(values):.4f} in the worst of {len(values)} shapes"


def _heard(figures: Results) -> str:
    times = ", ".join(
        f"{name} {_ms(figures[f'first_audio_{name}_ms'])}" for name in ("median", "p95", "mean")
    )
    counts = ", ".join(
        f"{figures[name]} {name}" for name in ("requests", "refused", "failed", "underruns")
    )
    return f"first audible audio: {times}. {counts}"


def _ms(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f} ms"
