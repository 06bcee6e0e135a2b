"""Hands a user's order to the scheduler that has the work."""

from moorage.scheduler.events import Cancelled, Held, Order, Released, Reprioritized, Revised
from moorage.scheduler.jobs import Jobs
from moorage.scheduler.runs import Unit
from moorage.scheduler.services import Services


def obey(order: Order, jobs: Jobs, services: Services) -> None:
    if unit := jobs.units.get(order.name):
        _for_jobs(order, jobs, unit)
    else:
        _for_a_service(order, services)


def _for_jobs(order: Order, jobs: Jobs, unit: Unit) -> None:
    match order:
        case Cancelled():
            jobs.cancel(unit, order.reason)
        case Held():
            jobs.lobby.hold(unit)
        case Released() if unit.held:
            jobs.lobby.release(unit)
        case Reprioritized() if order.priority != unit.work.priority:
            jobs.lobby.reprioritize(unit, order.priority)


def _for_a_service(order: Order, services: Services) -> None:
    match order:
        case Cancelled():
            services.cancel(order.name, order.reason)
        case Held():
            services.hold(order.name)
        case Released():
            services.release(order.name)
        case Reprioritized():
            services.reprioritize(order.name, order.priority)
        case Revised():
            services.revise(order.service)
