"""Filling in a sheet of labels, as a person would."""

import csv


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def draw(project, job, count, *options, **env):
    path = project.root / f"sheet{len([*project.root.glob('sheet*')])}.csv"
    project.json("labels", "sample", job, "--count", count, "--out", path, *options, **env)
    return rows_of(path)


def hand_in(project, rows, verdict, **env):
    """`verdict` gives a row's label, or None to leave it empty."""
    filled = [row | {"label": {True: "yes", False: "no", None: ""}[verdict(row)]} for row in rows]
    return project.json("labels", "import", save(project.root / "filled.csv", filled), **env)
