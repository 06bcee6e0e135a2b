from dataclasses import replace

import pytest

from moorage.model.errors import InputError
from moorage.model.policy import STOCK_SLURM, Policy, with_preset
from moorage.model.queue_policy import Limit, Multifactor
from moorage.model.workload import Workload
from moorage.slurm.ordering import fit_to_site, overruled_weights

SITE = Policy(queue=replace(STOCK_SLURM, order=Multifactor(qos=1000)))


def test_the_order_is_the_policys_and_the_backfilling_slurms():
    wanted = with_preset(SITE, "fair-share")
    new = fit_to_site(Workload(policy=wanted), SITE)
    assert new.policy.queue == replace(SITE.queue, order=wanted.queue.order)
    assert not new.warnings
    assert fit_to_site(Workload(policy=with_preset(SITE, "fcfs")), SITE).warnings


def test_what_only_slurm_can_enforce_is_refused():
    with pytest.raises(InputError, match="limits cannot hold on Slurm"):
        fit_to_site(Workload(policy=replace(SITE, limits=(Limit(running=1),))), SITE)


def test_a_weight_of_the_sites_that_is_lost_is_named():
    assert overruled_weights(SITE, with_preset(SITE, "efficiency")) == "PriorityWeightQOS"
    assert not overruled_weights(SITE, SITE)
