"""A finished fit. Reports, audits, searches and plots know it through this alone."""
