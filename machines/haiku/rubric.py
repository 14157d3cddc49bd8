from machine_core import Criterion

rubric = {
    "three_lines": Criterion("Exactly three lines, with no title and no comment."),
    "syllables": Criterion("The lines have five, seven and five syllables, give or take one."),
    "imagery": Criterion("Shows the subject through one concrete image, without explaining it.", weight=2),
}
