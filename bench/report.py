"""Figures, and the Markdown tables that hold them."""

import math


def percentile(values, share):
    return sorted(values)[math.ceil(share * len(values)) - 1]


def ms(seconds):
    return f"{seconds * 1000:.{2 if seconds < 0.01 else 1}f} ms"


def verdict(met):
    return "met" if met else "**missed**"


def table(header, rows):
    """Short rows are padded."""
    columns = header.split("|")
    lines = [columns, ["---"] * len(columns)]
    lines += [[*row, *[""] * (len(columns) - len(row))] for row in rows]
    return "\n".join(f"| {' | '.join(str(cell).strip() for cell in line)} |" for line in lines)
