def pytest_terminal_summary(terminalreporter):
    """The figures for docs/faults.md."""
    struck = {
        outcome: sum(
            dict(report.user_properties).get("struck", 0)
            for report in terminalreporter.stats.get(outcome, [])
            if report.when == "call"
        )
        for outcome in ("passed", "failed")
    }
    if any(struck.values()):
        terminalreporter.write_line(f"operations struck: {struck['passed']} with nothing lost, {struck['failed']} not")
