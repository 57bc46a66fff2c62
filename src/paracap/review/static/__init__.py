"""The review page. It also uses the modules and the styles of the service's."""
