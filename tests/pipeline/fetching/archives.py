"""A loopback server that stands in for all of the archives.

Real: the Stage IV files (with their times rewritten), the layout of USGS's answers, the discharge readings, the
elevations and the sites. Made up, in the providers' layouts: the outlines, the dams, the temperatures
and ECMWF's forecasts.
"""

import contextlib
import io
import json
import re
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import numpy as np
import pandas as pd
import rasterio
import shapely
import xarray as xr

from pipeline.conf.fetch import Fetch
from tests.pipeline.fetching.open_data import OpenDataFiles

CHARLES_CITY, IONIA, JANESVILLE, CONESVILLE = "05457700", "05458000", "05458500", "05465000"
OUTLINES = {
    CHARLES_CITY: shapely.box(-93.3, 43.06, -92.66, 43.9),
    IONIA: shapely.box(-92.66, 43.03, -92.5, 43.6),
    JANESVILLE: shapely.box(-93.3, 42.64, -92.4, 43.9),
    CONESVILLE: shapely.box(-93.8, 41.4, -91.0, 43.9),
}
DAMS = """Data Last Updated:,2025-1-31
Dam Name,NID ID,Is Associated Structure?,Latitude,Longitude,Year Completed,\
NID Storage (Acre-Ft),Drainage Area (Sq Miles)
"=HYPERLINK(""x""), Big",IA00001,No,43.3,-92.9,1960,10000,100
Big Dike,IA00001,Yes,43.31,-92.9,1960,10000,100
Unsurveyed,IA00002,No,43.5,-93.0,,5000,0
Farm Pond,IA00003,No,43.3,-92.8,1970,40,1
Later,IA00004,No,43.2,-92.7,2020,9000,50
Elsewhere,TX00001,No,31.0,-99.0,1950,900000,4000
Nowhere,IA00005,No,,,1950,9000,
"""
PAGE = 1000
CUT = "cut"


def restamped(grib, end, hours=1):
    """A Stage IV file, moved to the accumulation that ends at `end`."""
    start, moved = end - pd.Timedelta(hours=hours), bytearray(grib)
    if grib[7] == 1:
        moved[20:24] = start.year % 100, start.month, start.day, start.hour
        return bytes(moved)
    moved[28:33] = struct.pack(">HBBB", start.year, start.month, start.day, start.hour)
    at = 16
    while grib[at + 4] != 4:
        at += int.from_bytes(grib[at : at + 4])
    moved[at + 34 : at + 39] = struct.pack(">HBBB", end.year, end.month, end.day, end.hour)
    return bytes(moved)


def kelvins(days, variable):
    return 250 + 15 * ("max" in variable) + days.day_of_year.to_numpy() / 10


class Archives:
    def __init__(self, real_data):
        self.samples = real_data / "formats"
        self.dem = real_data / "iowa/dem_prism_4km.tif"
        self.sites = pd.read_csv(real_data / "iowa/gauges.csv", dtype=str).set_index("site_no").sort_index()
        self.layouts = json.loads((self.samples / "usgs/waterdata_ogc_fixtures.json").read_text())
        rdb = pd.read_csv(self.samples / "usgs/03287500_uv.txt", sep="\t", comment="#", dtype=str).iloc[1:]
        times = pd.to_datetime(rdb.datetime) + pd.to_timedelta(rdb.tz_cd.map({"EST": 5, "EDT": 4}), "h")
        readings = pd.DataFrame({"time": times, "value": rdb["02_00060"], "qualifier": None, "time_series_id": "a"})
        readings["approval_status"] = "Approved"
        self.readings = {site: readings[readings.time < "2014-01-15"].copy() for site in OUTLINES}
        self.outlines, self.dams, self.grib = dict(OUTLINES), DAMS, {}
        self.blank_days, self.last_gridmet_day = [], pd.Timestamp.max
        self.ecmwf = OpenDataFiles()
        self.sends_ranges = True
        self.requests, self.headers, self._faults = [], [], []

    def sample(self, name):
        return (self.samples / "stage4" / name).read_bytes()

    def add_rain(self, hours, name="ST4.2013052210.01h"):
        grib = self.sample(name)
        self.grib |= {end: lambda end=end: restamped(grib, end) for end in pd.DatetimeIndex(hours)}

    def fail(self, pattern, *answers):
        """The next requests that match get these: CUT, a body, or a status with optional headers and body."""
        self._faults.append((pattern, list(answers)))

    def asked(self, pattern):
        return [path for path in self.requests if re.search(pattern, path)]

    @property
    def arguments(self):
        keys = [key for key in Fetch.model_fields if key.endswith("_url")]
        return [f"basin.fetch.{key}={self.url}/{key.removesuffix('_url')}" for key in keys]

    @contextlib.contextmanager
    def serving(self):
        archives = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def do_GET(self):
                posted = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                archives.requests.append(self.path)
                archives.headers.append(str(self.headers))
                status, headers, body, cut = archives._answer(self.path, posted)
                if status == 200 and archives.sends_ranges and (asked := self.headers.get("Range")):
                    first, last = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", asked).groups())
                    status, body = 206, body[first : last + 1]
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.close_connection = cut
                with contextlib.suppress(ConnectionError):
                    self.wfile.write(body[: len(body) // 2] if cut else body)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            self.url = f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield self
            finally:
                server.shutdown()

    def _answer(self, target, posted):
        fault = next((own.pop(0) for pattern, own in self._faults if own and re.search(pattern, target)), None)
        if isinstance(fault, int):
            return fault, {}, b"", False
        if isinstance(fault, tuple):
            return *fault, False
        parts = urlsplit(target)
        _, service, path = parts.path.split("/", 2) if parts.path.count("/") > 1 else (*parts.path.split("/"), "")
        body = getattr(self, f"_{service}")(path, dict(parse_qsl(parts.query)) | {"posted": posted.decode()})
        if body is None:
            return 404, {}, b"Not Found", False
        return 200, {}, fault(body) if callable(fault) else fault if isinstance(fault, bytes) else body, fault == CUT

    def _stage4(self, path, _):
        match = re.fullmatch(r"(\d{4})/(\d\d)/(\d\d)/stage4/ST4\.\1\2\3(\d\d)\.01h\.grib", path)
        return self.grib.get(pd.Timestamp(*map(int, match.groups())), lambda: None)()

    def _ecmwf(self, path, _):
        return self.ecmwf.file(path)

    def _dams(self, *_):
        return self.dams.encode()

    def _nldi(self, path, _):
        outline = self.outlines.get(re.fullmatch(r"nwissite/USGS-(\d+)/basin", path)[1])
        if outline is None:
            return None
        feature = {"type": "Feature", "geometry": shapely.geometry.mapping(outline), "properties": {}}
        return json.dumps({"type": "FeatureCollection", "features": [feature]}).encode()

    def _dem(self, path, _):
        north, west = map(int, re.fullmatch(r"(?:n(\d\d)w(\d{3}))/USGS_1_n\1w\2\.tif", path).groups())
        with rasterio.open(self.dem) as source, rasterio.MemoryFile() as memory:
            window = source.window(-west - 0.1, north - 1.1, 1.1 - west, north + 0.1).round_offsets().round_lengths()
            values, transform = source.read(1, window=window), source.window_transform(window)
            with memory.open("GTiff", *values.shape[::-1], 1, "EPSG:4269", transform, "float32", -999999) as tile:
                tile.write(values, 1)
            return memory.read()

    def _gridmet(self, path, query):
        code = {"daily_minimum_temperature": "tmmn", "daily_maximum_temperature": "tmmx"}[query["var"]]
        assert (path, query["accept"]) == (f"agg_met_{code}_1979_CurrentYear_CONUS.nc", "netcdf")
        days = pd.date_range(query["time_start"], query["time_end"]).tz_localize(None)
        days = days[days <= self.last_gridmet_day]
        west, south, east, north = (float(query[edge]) for edge in ("west", "south", "east", "north"))
        lon, lat = np.arange(west, east, 1 / 24), np.arange(north, south, -1 / 24)
        packed = np.rint((kelvins(days, query["var"]) - 210) * 10).astype(np.int16)
        packed[days.isin(self.blank_days)] = 32767
        attrs = {"units": "K", "scale_factor": 0.1, "add_offset": 210.0, "_Unsigned": "true"}
        attrs |= {"_FillValue": np.int16(32767), "missing_value": np.int16(32767)}
        grid = (("day", "lat", "lon"), np.tile(packed[:, None, None], (1, len(lat), len(lon))), attrs)
        day = ("day", (days - pd.Timestamp("1900")).days.astype(float), {"units": "days since 1900-01-01 00:00:00"})
        file = io.BytesIO()
        xr.Dataset({query["var"]: grid}, {"day": day, "lat": lat, "lon": lon}).to_netcdf(file, engine="scipy")
        return file.getvalue()

    def _usgs(self, path, query):
        collection = re.fullmatch(r"ogcapi/v1/collections/([\w-]+)/items", path)[1]
        layout, links = self.layouts[collection]["features"][0], []
        if collection == "continuous":
            assert query["parameter_code"] == "00060"
            rows = self.readings[query["monitoring_location_id"].removeprefix("USGS-")]
            rows = rows[rows.time.between(*(stamp.removesuffix("Z") for stamp in query["time"].split("/")))]
            if len(rows) > (end := int(query.get("offset", 0)) + PAGE):
                links = [{"rel": "next", "href": f"{self.url}/usgs/{path}?{urlencode(query | {'offset': end})}"}]
            rows = rows[end - PAGE : end].assign(time=lambda page: page.time.dt.strftime("%Y-%m-%dT%H:%M:%S+00:00"))
            found = [({}, {"unit_of_measure": "ft^3/s"} | row) for row in json.loads(rows.to_json(orient="records"))]
        else:
            numbers = re.findall(r"USGS-(\d+)", query.get("id", "") + query["posted"])
            found = [
                (
                    {
                        "id": f"USGS-{number}",
                        "geometry": {"type": "Point", "coordinates": [float(row.lon), float(row.lat)]},
                    },
                    {"monitoring_location_name": row["name"], "drainage_area": float(row.area_km2) / 2.589988},
                )
                for number, row in self.sites[self.sites.index.isin(numbers)].iterrows()
            ]
        wanted = query["properties"].split(",")
        assert set(wanted) <= set(layout["properties"])
        features = [
            layout | outer | {"properties": {name: (layout["properties"] | own)[name] for name in wanted}}
            for outer, own in found
        ]
        return json.dumps({"type": "FeatureCollection", "features": features, "links": links}).encode()
