"""A dashboard that starts when it is first visited, since Bokeh is slow to import."""

from typing import Any

from tornado import web


def serve_on_demand(scheduler: Any) -> None:
    """For a Dask scheduler that was started without its dashboard."""
    site = scheduler.http_application

    class Starter(web.RequestHandler):
        def get(self) -> None:
            from distributed.dashboard.scheduler import connect

            if starter in site.applications:
                site.applications.remove(starter)
                connect(site, scheduler.http_server, scheduler)
            self.redirect("/" + str(self.request.uri).lstrip("/\\"))

    starter = web.Application([(".*", Starter)])
    site.add_application(starter)
