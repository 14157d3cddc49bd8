.PHONY: benchmark-dashboard

benchmark-dashboard: $(INSTALLED)
	$(BIN)/python benchmarks/dashboard_pages.py
