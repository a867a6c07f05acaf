<?xml version="1.0" encoding="UTF-8"?>
<TimeSeries xmlns="http://www.wldelft.nl/fews/PI" version="1.9">
  <timeZone>0.0</timeZone>
{%- for series in all_series %}
  <series>
    <header>
      <type>instantaneous</type>
      <locationId>{{ ids[series.site] }}</locationId>
      <parameterId>{{ series.parameter }}</parameterId>
      {%- if series.qualifier %}
      <qualifierId>{{ series.qualifier }}</qualifierId>
      {%- endif %}
      {%- if series.member is not none %}
      <ensembleId>thalweg</ensembleId>
      <ensembleMemberIndex>{{ series.member }}</ensembleMemberIndex>
      {%- endif %}
      <timeStep unit="second" multiplier="{{ step_s }}"/>
      <startDate {{ valid[0] | safe }}/>
      <endDate {{ valid[-1] | safe }}/>
      <forecastDate {{ issued | safe }}/>
      <missVal>NaN</missVal>
      <stationName>{{ names[series.site] or ids[series.site] }}</stationName>
      {%- if has_position[series.site] %}
      <lat>{{ lat[series.site] }}</lat>
      <lon>{{ lon[series.site] }}</lon>
      {%- endif %}
      <units>{{ series.units }}</units>
      <sourceSystem>{{ source }}</sourceSystem>
    </header>
{{ events(series.values) | safe }}
  </series>
{%- endfor %}
</TimeSeries>
