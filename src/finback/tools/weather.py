"""`get_weather`: the weather now and for three days, from Open-Meteo, which needs no key."""

from __future__ import annotations

import re
from typing import Literal, TypeVar

from msgspec import Struct

from finback.agent.tool import Tool, tool
from finback.core.credentials import Credentials
from finback.core.effects import Effects
from finback.core.errors import ToolError

T = TypeVar("T")
GEOCODING_URL = "https://geocoding-api.open-meteo.com/v1/search"
FORECAST_URL = "https://api.open-meteo.com/v1/forecast"
_NOW = {
    "temperature_2m": "",
    "apparent_temperature": "feels like ",
    "relative_humidity_2m": "humidity ",
    "wind_speed_10m": "wind ",
}
_DAILY = {
    "temperature_2m_min": "low ",
    "temperature_2m_max": "high ",
    "precipitation_sum": "precipitation ",
    "precipitation_probability_max": "chance ",
}
_IMPERIAL = {
    "temperature_unit": "fahrenheit",
    "wind_speed_unit": "mph",
    "precipitation_unit": "inch",
}
_WMO_CODES = {
    0: "clear", 1: "mainly clear", 2: "partly cloudy", 3: "overcast", 45: "fog", 48: "rime fog",
    51: "light drizzle", 53: "drizzle", 55: "dense drizzle",
    56: "light freezing drizzle", 57: "freezing drizzle",
    61: "light rain", 63: "rain", 65: "heavy rain", 66: "light freezing rain", 67: "freezing rain",
    71: "light snow", 73: "snow", 75: "heavy snow", 77: "snow grains",
    80: "light showers", 81: "showers", 82: "violent showers",
    85: "snow showers", 86: "heavy snow showers",
    95: "thunderstorm", 96: "thunderstorm with hail", 99: "thunderstorm with heavy hail",
}  # fmt: skip
Reading = float | str | None


class _Place(Struct, frozen=True):
    name: str
    latitude: float
    longitude: float
    admin1: str = ""
    country: str = ""
    population: int = 0

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(filter(None, (self.name, self.admin1, self.country))))


class _Places(Struct):
    results: tuple[_Place, ...] = ()
    """Left out of the reply when nothing matches."""


class _Forecast(Struct):
    current: dict[str, Reading]
    current_units: dict[str, str]
    daily: dict[str, list[Reading]]
    daily_units: dict[str, str]


def weather_tool(geocoding_url: str = GEOCODING_URL, forecast_url: str = FORECAST_URL) -> Tool:
    """`get_weather` on other addresses, such as those of your own Open-Meteo server."""

    @tool(effects=Effects(read_only=True, urls=(geocoding_url, forecast_url)))
    async def get_weather(city: str, units: Literal["metric", "imperial"] = "metric") -> str:
        """Weather now and for 3 days. city is like 北京 or Paris, Texas."""
        place, *others = await _find(geocoding_url, city)
        query = {
            "latitude": str(place.latitude),
            "longitude": str(place.longitude),
            "current": ",".join(["weather_code", *_NOW]),
            "daily": ",".join(["weather_code", *_DAILY]),
            "forecast_days": "3",
            "timezone": "auto",
        } | (_IMPERIAL if units == "imperial" else {})
        forecast = await _get(forecast_url, query, _Forecast)
        lines = [f"{place} (data: Open-Meteo.com)"]
        lines.append(f"Now, {_describe(forecast.current, forecast.current_units, _NOW)}")
        for values in zip(*forecast.daily.values(), strict=False):
            day = dict(zip(forecast.daily, values, strict=True))
            lines.append(_describe(day, forecast.daily_units, _DAILY))
        if namesakes := [str(other) for other in others if other.name == place.name][:3]:
            lines.append(f"Other places of that name: {'; '.join(namesakes)}")
        return "\n".join(lines)

    return get_weather


async def _find(url: str, city: str) -> list[_Place]:
    """Places of that name, the likeliest first."""
    name, comma, region = (part.strip() for part in city.replace("，", ",").partition(","))
    if not 2 <= len(name) <= len(city) <= 200:
        raise ToolError("city must have 2 to 200 characters.")
    chinese = bool(re.search("[\u4e00-\u9fff]", name))
    # Two characters match only exactly, and 北京 alone finds villages: the capital is 北京市.
    stem = name.removesuffix("市")
    places: list[_Place] = []
    for spelling in (f"{stem}市", stem) if chinese else (name,):
        language = "zh" if chinese else "en"
        query = {"name": spelling + comma + region, "count": "10", "language": language}
        places += (await _get(url, query, _Places)).results
    if not places:
        raise ToolError(f"No place is called {city!r}. Try its English name, or a town near it.")
    if chinese:
        places.sort(key=lambda place: (place.name.removesuffix("市") != stem, -place.population))
    return list(dict.fromkeys(places))


def _describe(values: dict[str, Reading], units: dict[str, str], labels: dict[str, str]) -> str:
    code = values.get("weather_code")
    sky = _WMO_CODES.get(int(code)) if isinstance(code, float) else None
    readings = [
        f"{label}{value:g}{units.get(name, '')}"
        for name, label in labels.items()
        if isinstance(value := values.get(name), float)
    ]
    return f"{values.get('time')}: {', '.join(filter(None, [sky, *readings])) or 'no data'}"


async def _get(url: str, query: dict[str, str], shape: type[T]) -> T:
    from finback.llm import http
    from finback.llm.failures import Response
    from finback.tools.service import ask

    async def send() -> Response:
        response = await http.request("GET", url, params=query, timeout=15)
        if 400 <= response.status < 500:  # its 429 is a quota by the minute, hour or day
            reason = response.body[:300].decode(errors="replace")
            raise ToolError(f"The weather service answered {response.status}: {reason}")
        return response

    return await ask(send, shape, Credentials(base_url=url, deepseek=False))


get_weather = weather_tool()
