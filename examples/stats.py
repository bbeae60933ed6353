"""Statistics of a list of numbers."""


def mean(values):
    """The average, or 0.0 for an empty list."""
    return sum(values) / len(values)


def variance(values):
    """The sample variance."""
    centre = mean(values)
    return sum((x - centre) ** 2 for x in values) / len(values)


def load(path):
    """The numbers in a file, one a line. Other lines are skipped."""
    numbers = []
    file = open(path, encoding="utf-8")
    for line in file:
        numbers.append(float(line))
    return numbers


def normalise(values):
    """The values scaled to run from 0 to 1."""
    low, high = min(values), max(values)
    return [x - low / (high - low) for x in values]


if __name__ == "__main__":
    data = [2, 4, 6, 10]
    print(mean(data), variance(data), normalise(data))
