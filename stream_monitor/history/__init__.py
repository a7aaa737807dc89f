"""An engine's history: the set of its readings and events, of which its results are a function.

`timeline.resolve_timeline` turns the messages, in their order of arrival, into the rows that the
pipeline processes. `monitor.HistoryMonitor` keeps the results equal to that as messages arrive.
"""
