"""Made-up runs of ECMWF's ensemble, in the layout of its open data.

A lead has a GRIB 2 file for the control and one for the other members, each with an index of JSON lines. Fields come in
no order, are packed with CCSDS, and start at 180 degrees east. The grid is coarser than the real one unless asked.
"""

import functools
import json
import random
import re

import eccodes
import numpy as np
import pandas as pd

_PATH = r"(\d{8})/(\d\d)z/ifs/0p25/(oper|scda|enfo)/\1(?:\2)0000-(\d+)h-\3-(fc|ef)\.(grib2|index)"
_CODES = {"tp": (1, 193), "2t": (0, 0), "msl": (3, 0)}


def rain_mm_per_h(member):
    return 0.1 * (member + 1)


def celsius(member, valid_time, lon, lat):
    """Warmest at 21 UTC."""
    daily = 5 * np.cos((valid_time.hour - 21) * np.pi / 12)
    return 0.1 * member + daily + 10 * np.sin(np.radians(lon)) + lat / 10


class OpenDataFiles:
    def __init__(self):
        self.runs = {}  # by initial time, the last lead that has arrived
        self.members = 3
        self.cell_degrees = 3
        self.absent = set()  # (run, lead, member)

    def publish(self, *runs, last_lead_h=360):
        self.runs |= {pd.Timestamp(run): last_lead_h for run in runs}

    def file(self, path):
        day, hour, stream, lead, kind, extension = re.fullmatch(_PATH, path).groups()
        run, lead_h = pd.Timestamp(f"{day}T{hour}"), int(lead)
        assert (stream, kind) in (("oper", "fc"), ("scda", "fc"), ("enfo", "ef"))  # scda was oper at 06 and 18 UTC
        last_h = min(self.runs.get(run, -1), 144 if run.hour % 12 else 360)
        if lead_h > last_h or lead_h % (3 if lead_h <= 144 else 6):
            return None
        members = range(1, self.members) if stream == "enfo" else [0]
        members = tuple(member for member in members if (run, lead_h, member) not in self.absent)
        return _files(run, lead_h, stream, members, self.cell_degrees)[extension]


@functools.cache
def _files(run, lead_h, stream, members, cell_degrees):
    fields = [(parameter, member) for parameter in _CODES for member in members]
    random.Random(lead_h).shuffle(fields)
    grib, lines = b"", []
    for parameter, member in fields:
        message = _message(run, lead_h, parameter, member, cell_degrees)
        line = {"domain": "g", "date": f"{run:%Y%m%d}", "time": f"{run:%H%M}", "expver": "0001", "class": "od"}
        line |= {"type": "pf" if member else "fc", "stream": stream, "step": str(lead_h), "levtype": "sfc"}
        line |= {"number": str(member)} if member else {}
        lines.append(json.dumps(line | {"param": parameter, "_offset": len(grib), "_length": len(message)}) + "\n")
        grib += message
    return {"grib2": grib, "index": "".join(lines).encode()}


def _message(run, lead_h, parameter, member, cell_degrees):
    lon, lat = np.meshgrid(np.arange(-180, 180, cell_degrees), np.arange(90, -90.01, -cell_degrees))
    keys = {"centre": 98, "Ni": lon.shape[1], "Nj": lon.shape[0], "shapeOfTheEarth": 6}
    keys |= {"latitudeOfFirstGridPointInDegrees": 90, "latitudeOfLastGridPointInDegrees": -90}
    keys |= {"longitudeOfFirstGridPointInDegrees": 180, "longitudeOfLastGridPointInDegrees": 180 - cell_degrees}
    keys |= {"iDirectionIncrementInDegrees": cell_degrees, "jDirectionIncrementInDegrees": cell_degrees}
    keys |= {"dataDate": int(f"{run:%Y%m%d}"), "dataTime": run.hour * 100}
    keys["productDefinitionTemplateNumber"] = (11 if member else 8) if parameter == "tp" else min(member, 1)
    keys |= {"perturbationNumber": member} if member else {}
    keys |= dict(zip(("parameterCategory", "parameterNumber"), _CODES[parameter], strict=True))
    if parameter == "tp":
        keys |= {"typeOfStatisticalProcessing": 1, "stepRange": f"0-{lead_h}"}
        values = rain_mm_per_h(member) * lead_h / 1000 * (np.abs(lat) < 80)
    else:
        keys["step"] = lead_h
        values = 273.15 + celsius(member, run + pd.Timedelta(hours=lead_h), lon, lat)
    handle = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
    for key, value in (keys | {"packingType": "grid_ccsds", "bitsPerValue": 16}).items():
        eccodes.codes_set(handle, key, value)
    eccodes.codes_set_values(handle, values.ravel())
    message = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return message
