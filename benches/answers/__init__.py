"""The checks of the wide benchmark's answers, against figures that are derived without Verger."""
