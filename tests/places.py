"""Tables with a place, and slow, obvious twins of its distance and of `within`.

A plain table (see tables.py) has the place in its columns "lat" and "lon".
"""

import math
from itertools import product

import numpy as np
from hypothesis import strategies as st

import naive
from tables import Case, cases, n_rows, random_case

PAIR = ("lat", "lon")
EARTH_RADIUS = 6371.0088
# The middle of each region, and how many degrees it reaches to the north and to the east.
REGIONS = {
    "city": (47.6, -122.3, 0.2, 0.3),
    "country": (50, 5, 8, 12),
    "date line": (-17, 180, 2, 2),
    "north pole": (89, 0, 1, 180),
    "south pole": (-89, 0, 1, 180),
    "world": (0, 0, 90, 180),
}


def angle(a, b):
    """Between two (latitude, longitude) pairs, by Vincenty's formula for a sphere."""
    p, q, turn = math.radians(a[0]), math.radians(b[0]), math.radians(b[1] - a[1])
    east = math.cos(q) * math.sin(turn)
    north = math.cos(p) * math.sin(q) - math.sin(p) * math.cos(q) * math.cos(turn)
    ahead = math.sin(p) * math.sin(q) + math.cos(p) * math.cos(q) * math.cos(turn)
    return math.atan2(math.hypot(east, north), ahead)


def kilometres(a, b):
    return EARTH_RADIUS * angle(a, b)


def in_region(region, north, east):
    """The place that lies those fractions, from -1 to 1, of the way to the region's edges."""
    latitude, longitude, height, width = REGIONS[region]
    return latitude + north * height, (longitude + east * width + 180) % 360 - 180


def _with_place(case, train, query, weight):
    tables = []
    for table, places in ((case.train, train), (case.query, query)):
        latitudes, longitudes = zip(*places, strict=True)
        tables.append({**table, "lat": list(latitudes), "lon": list(longitudes)})
    return Case(*tables, {**case.kinds, PAIR: "place"}, {**case.weights, PAIR: weight})


@st.composite
def place_cases(draw):
    """A small Case with a place. Some queries lie in another region, and some halves are gone."""
    case = draw(cases())
    home = draw(st.sampled_from(list(REGIONS)))
    fractions = st.integers(-8, 8).map(lambda n: n / 8)
    sides = []
    for table, regions in ((case.train, [home]), (case.query, [home, home, "world"])):
        place = st.builds(in_region, st.sampled_from(regions), fractions, fractions).map(list)
        places = draw(st.lists(place, min_size=n_rows(table), max_size=n_rows(table)))
        for cells in places[1:]:
            if draw(st.integers(0, 5)) == 5:
                cells[draw(st.integers(0, 1))] = None
        sides.append(places)
    return _with_place(case, *sides, draw(st.sampled_from([1, 0.3, 7])))


def random_place_case(region, kinds, *, n_train, n_query=40, holes=0.1, weight=1, seed=0):
    """A Case of any size, in which half of the places repeat and a few lie anywhere on Earth."""
    case = random_case(kinds, n_train=n_train, n_query=n_query, holes=holes, seed=seed)
    random = np.random.default_rng(seed)
    sides = []
    for size in (n_train, n_query):
        fractions = random.uniform(-1, 1, (size, 2))
        fractions[::2] = np.round(fractions[::2] * 4) / 4
        regions = np.where(random.random(size) < 0.02, "world", region)
        places = [list(in_region(*each)) for each in zip(regions, *fractions.T, strict=True)]
        for i in np.flatnonzero(random.random(size - 1) < holes):
            places[i + 1][i % 2] = None
        sides.append(places)
    return _with_place(case, *sides, weight)


def places_of(table):
    """A pair for each row of a plain table, or None if it lacks either half."""
    return [None if None in pair else pair for pair in zip(table["lat"], table["lon"], strict=True)]


def _unwrapped(longitudes):
    """Counted eastwards from whichever of them leaves the shortest way to the last."""
    starts = sorted(set(longitudes))
    lines = [[x + 360 * (x < start) for x in longitudes] for start in starts]
    return min(lines, key=lambda line: round(max(line) - min(line), 9))


def _quantiles(values, n):
    return [sorted(values)[math.ceil((i + 0.5) / n * len(values)) - 1] for i in range(n)]


def _farthest(start, south, north, longitude):
    """The largest angle to a stretch of a meridian, by looking ever more closely at the best."""
    for _ in range(20):
        latitudes = np.linspace(south, north, 9)
        angles = [angle(start, (latitude, longitude)) for latitude in latitudes]
        best = np.argmax(angles)
        south, north = latitudes[max(best - 1, 0)], latitudes[min(best + 1, 8)]
    return max(angles)


class PlaceColumn:
    """As `naive.Column`. `seen` are the places that stand for a missing one."""

    kind = "place"

    def __init__(self, table):
        latitudes = [x for x in table["lat"] if x is not None]
        longitudes = _unwrapped([x for x in table["lon"] if x is not None])
        self.seen = list(product(_quantiles(latitudes, 8), _quantiles(longitudes, 8)))
        self.centre = _quantiles(latitudes, 1)[0], _quantiles(longitudes, 1)[0]

        latitudes, longitudes = naive.tame(latitudes), naive.tame(longitudes)
        south, north = min(latitudes), max(latitudes)
        width = min(max(longitudes) - min(longitudes), 180)
        starts = np.linspace(south, north, 5)
        self.span = max(1e-7, *(_farthest((a, 0), south, north, width) for a in starts))

    def difference(self, a, b, scale=None):
        return min(1.0, angle(a, b) / self.span)


def twin_of(metric_class, options, case):
    """The naive metric of a Case with a place."""

    class Twin(getattr(naive, metric_class.__name__)):
        def rows(self, table):
            others = {name: c for name, c in self.columns.items() if c is not place}
            rows = [
                {name: column.read(table[name][i]) for name, column in others.items()}
                for i in range(n_rows(table))
            ]
            fill = None if isinstance(self, naive.Gower) else place.centre
            for row, pair in zip(rows, places_of(table), strict=True):
                row["lat,lon"] = pair or fill
            return rows

    place = PlaceColumn(case.train)
    others = {name: cells for name, cells in case.train.items() if name not in PAIR}
    twin = Twin(others, case.kinds, case.weights, **options)
    twin.columns["lat,lon"] = place
    twin.weights["lat,lon"] = case.weights[PAIR]
    return twin


def _is_near(a, b, key, limit, period):
    if a is None or b is None:
        return False
    if key == PAIR:
        return kilometres(a, b) <= limit + 1e-9  # The formula leaves a pole a hair from itself.
    if period:
        return min((a - b) % period, (b - a) % period) <= limit
    return abs(a - b) <= limit


def allowed(query, train, within, periods=()):
    """For each query, whether `within` lets it have each training row."""
    found = np.ones((n_rows(query), n_rows(train)), bool)
    for key, limit in within.items():
        own, theirs = (places_of(each) if key == PAIR else each[key] for each in (query, train))
        period = dict(periods).get(key)
        found &= [[_is_near(a, b, key, limit, period) for b in theirs] for a in own]
    return found
