//! Decides when to pause and when to go on. It has no clock and does no I/O.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use stockade_policy::{Health, Host, PauseReason};

use super::signs::Credential;

/// Under a wildcard target, the agents choose the names.
const MAX_HOSTS: usize = 1024;

/// When each came, and what it was a sign of.
type Replies = VecDeque<(Instant, Option<PauseReason>)>;

pub struct Monitor {
    health: Health,
    /// Each host's latest replies, oldest first. Those to a credential are also kept apart, so
    /// that browsing does not hide failed logins.
    replies: HashMap<(Host, bool), Replies>,
    probes: Vec<Streak>,
    holds: Vec<Hold>,
    /// What was sent before this tells of a condition that has been dealt with.
    resumed: Option<Instant>,
    /// The last cool-down for each reason, and when that pause ended.
    relapses: HashMap<PauseReason, (Duration, Instant)>,
}

/// One cause of a pause.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub reason: PauseReason,
    pub host: Option<Host>,
    /// Never quotes a target or an agent.
    pub detail: String,
    pub since: Instant,
    /// `None` if no cool-down ends it.
    pub cooldown: Option<Duration>,
}

#[derive(Clone, Copy)]
pub struct Sign {
    pub sent: Instant,
    pub trouble: Option<PauseReason>,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Default)]
struct Streak {
    good: u32,
    bad: u32,
}

impl Monitor {
    pub fn new(health: Health) -> Self {
        Self {
            probes: vec![Streak::default(); health.probes.len()],
            health,
            replies: HashMap::new(),
            holds: Vec::new(),
            resumed: None,
            relapses: HashMap::new(),
        }
    }

    /// Empty while work goes on.
    pub fn holds(&self) -> &[Hold] {
        &self.holds
    }

    pub fn has_heard_of(&self, host: &Host) -> bool {
        self.replies.contains_key(&(host.clone(), false))
    }

    /// Takes in a reply to an agent, and returns the hold that it causes.
    pub fn passing(
        &mut self,
        now: Instant,
        host: &Host,
        credential: Credential,
        sign: Sign,
    ) -> Option<Hold> {
        if self.is_stale(sign) {
            return None;
        }
        self.remember((host.clone(), false), now, sign.trouble);
        if credential != Credential::None {
            self.remember((host.clone(), true), now, sign.trouble);
        }
        let trigger = self.health.trigger(sign.trouble?)?;
        let apart = trigger.reason == PauseReason::AuthFailed && credential != Credential::None;
        let latest = self.replies.get(&(host.clone(), apart))?.iter().rev().take(trigger.of);
        let latest: Vec<_> = latest.filter(|(at, _)| now - *at <= self.health.window).collect();
        let count = latest.iter().filter(|(_, trouble)| *trouble == sign.trouble).count();
        if count < trigger.threshold {
            return None;
        }
        let what = if apart { "replies to a credential" } else { "replies" };
        self.trip(now, host, sign, format!("{count} of the last {} {what}", latest.len()))
    }

    /// The same for an answer to the probe at `position`.
    pub fn probed(&mut self, now: Instant, position: usize, sign: Sign) -> Option<Hold> {
        if self.is_stale(sign) {
            return None;
        }
        let trouble = sign.trouble.filter(|reason| self.health.trigger(*reason).is_some());
        let streak = &mut self.probes[position];
        *streak = match trouble {
            None => Streak { good: streak.good.saturating_add(1), bad: 0 },
            Some(_) => Streak { good: 0, bad: streak.bad.saturating_add(1) },
        };
        let (bad, host) = (streak.bad, self.health.probes[position].destination.host.clone());
        if bad < self.health.failures {
            return None;
        }
        self.trip(now, &host, sign, format!("{bad} probes in a row"))
    }

    /// For a reason that no reply shows.
    pub fn hold(&mut self, now: Instant, reason: PauseReason, detail: &str) -> Option<Hold> {
        self.add(Hold { reason, host: None, detail: detail.into(), since: now, cooldown: None })
    }

    /// The holds whose cool-down is over, and whose host's probes are well again.
    pub fn cooled(&self, now: Instant) -> Vec<Hold> {
        let is_well = |hold: &Hold| {
            let mut probes = self.health.probes.iter().zip(&self.probes);
            probes.all(|(url, streak)| {
                Some(&url.destination.host) != hold.host.as_ref()
                    || streak.good >= self.health.successes
            })
        };
        let is_over = |hold: &Hold| hold.cooldown.is_some_and(|wait| now - hold.since >= wait);
        self.holds.iter().filter(|hold| is_over(hold) && is_well(hold)).cloned().collect()
    }

    /// The host starts afresh: it takes a whole new threshold to pause again.
    pub fn lift(&mut self, now: Instant, hold: &Hold) {
        self.holds.retain(|other| other != hold);
        let own = self.replies.iter_mut().filter(|((host, _), _)| Some(host) == hold.host.as_ref());
        own.for_each(|(_, replies)| replies.clear());
        self.streaks(hold.host.as_ref()).for_each(|streak| streak.bad = 0);
        self.relapses.extend(hold.cooldown.map(|wait| (hold.reason, (wait, now))));
        if hold.host.is_some() {
            self.resumed = Some(now);
        }
    }

    fn trip(&mut self, now: Instant, host: &Host, sign: Sign, detail: String) -> Option<Hold> {
        let Health { cooldown, max_cooldown, window, .. } = self.health;
        let trigger = self.health.trigger(sign.trouble?)?;
        let relapse =
            self.relapses.get(&trigger.reason).filter(|(_, ended)| now - *ended <= window);
        let wait = relapse.map_or(cooldown, |(last, _)| last.saturating_mul(2));
        let wait = wait.max(sign.retry_after.unwrap_or_default()).min(max_cooldown);
        let (reason, cooldown) = (trigger.reason, (!trigger.waits_for_operator).then_some(wait));
        let hold =
            self.add(Hold { reason, host: Some(host.clone()), detail, since: now, cooldown })?;
        self.streaks(Some(host)).for_each(|streak| streak.good = 0);
        Some(hold)
    }

    fn add(&mut self, hold: Hold) -> Option<Hold> {
        let is_same = |other: &Hold| (other.reason, &other.host) == (hold.reason, &hold.host);
        if self.holds.iter().any(is_same) {
            return None;
        }
        self.holds.push(hold.clone());
        Some(hold)
    }

    fn remember(&mut self, key: (Host, bool), now: Instant, trouble: Option<PauseReason>) {
        if self.replies.len() >= MAX_HOSTS && !self.replies.contains_key(&key) {
            let last_heard = self.replies.iter().map(|(key, seen)| (seen.back(), key));
            let oldest = last_heard.min_by_key(|(last, _)| last.map(|(at, _)| *at));
            oldest.map(|(_, key)| key.clone()).and_then(|key| self.replies.remove(&key));
        }
        let kept = self.health.triggers.iter().map(|trigger| trigger.of).max().unwrap_or(1);
        let replies = self.replies.entry(key).or_default();
        if replies.len() >= kept {
            replies.pop_front();
        }
        replies.push_back((now, trouble));
    }

    fn streaks(&mut self, host: Option<&Host>) -> impl Iterator<Item = &mut Streak> {
        let probes = self.health.probes.iter().zip(&mut self.probes);
        probes.filter(move |(url, _)| Some(&url.destination.host) == host).map(|(_, streak)| streak)
    }

    fn is_stale(&self, sign: Sign) -> bool {
        self.resumed.is_some_and(|resumed| sign.sent < resumed)
    }
}

#[cfg(test)]
mod tests {
    use PauseReason::*;
    use stockade_policy::Question;

    use super::*;

    struct Bench(Monitor, Instant);

    impl Bench {
        fn new(probes: &[&str]) -> Self {
            let probes = probes.iter().map(|url| Question::parse(url).unwrap()).collect();
            Self(Monitor::new(Health { probes, ..Health::default() }), Instant::now())
        }

        fn wait(&mut self, seconds: u64) -> Vec<Hold> {
            self.1 += Duration::from_secs(seconds);
            self.0.cooled(self.1)
        }

        fn sign(&self, trouble: Option<PauseReason>) -> Sign {
            Sign { sent: self.1, trouble, retry_after: None }
        }

        fn see(&mut self, times: usize, credential: Credential, sign: Sign) -> Option<Hold> {
            let host = Host::parse("shop.test").unwrap();
            (0..times).filter_map(|_| self.0.passing(self.1, &host, credential, sign)).last()
        }

        fn replies(&mut self, times: usize, trouble: Option<PauseReason>) -> Option<Hold> {
            self.see(times, Credential::None, self.sign(trouble))
        }

        fn probe(&mut self, trouble: Option<PauseReason>) -> Option<Hold> {
            self.0.probed(self.1, 0, self.sign(trouble))
        }
    }

    #[test]
    fn scattered_or_old_errors_pause_nothing() {
        let mut bench = Bench::new(&[]);
        for _ in 0..20 {
            assert_eq!(bench.replies(1, Some(TargetUnhealthy)).or(bench.replies(2, None)), None);
        }
        bench.wait(301);
        assert_eq!(bench.replies(4, Some(TargetUnhealthy)), None);
        assert_eq!(bench.replies(1, Some(TargetUnhealthy)).unwrap().reason, TargetUnhealthy);
    }

    #[test]
    fn browsing_does_not_hide_failed_logins_and_they_wait_for_the_operator() {
        let mut bench = Bench::new(&[]);
        for _ in 0..3 {
            assert!(bench.0.holds().is_empty());
            bench.replies(50, None);
            bench.see(1, Credential::Login, bench.sign(Some(AuthFailed)));
        }
        assert_eq!(bench.0.holds()[0].reason, AuthFailed);
        assert_eq!(bench.wait(100_000), []);
    }

    #[test]
    fn work_goes_on_after_the_cooldown_and_good_probes_in_a_row() {
        let mut bench = Bench::new(&["https://shop.test/health"]);
        let down = Some(SiteUnavailable);
        assert!([down, down, None, down, down].iter().all(|sign| bench.probe(*sign).is_none()));
        let hold = bench.probe(down).unwrap();
        for sign in [None, down, None] {
            bench.probe(sign);
            assert_eq!(bench.wait(30), []);
        }
        bench.probe(None);
        assert_eq!(bench.wait(0), [hold]);
    }

    #[test]
    fn a_relapse_doubles_the_cooldown_and_retry_after_lengthens_it() {
        let mut bench = Bench::new(&[]);
        let mut waits = Vec::new();
        for (calm, asked) in [(0, 0), (0, 0), (301, 0), (301, 200), (301, 86_400)] {
            bench.wait(calm);
            let retry_after = Some(Duration::from_secs(asked));
            let sign = Sign { retry_after, ..bench.sign(Some(RateLimited)) };
            let hold = bench.see(3, Credential::None, sign).unwrap();
            let wait = hold.cooldown.unwrap().as_secs();
            assert_eq!((bench.wait(wait - 1).len(), bench.wait(1).len()), (0, 1));
            bench.0.lift(bench.1, &hold);
            waits.push(wait);
        }
        assert_eq!(waits, [30, 60, 30, 200, 900]);
    }

    #[test]
    fn a_reply_from_before_the_resumption_does_not_pause_again() {
        let mut bench = Bench::new(&[]);
        let locked = bench.sign(Some(AccountLocked));
        let hold = bench.see(1, Credential::Login, locked).unwrap();
        bench.wait(1);
        bench.0.lift(bench.1, &hold);
        assert_eq!(bench.see(1, Credential::Login, locked), None);
        assert!(bench.see(1, Credential::Login, bench.sign(Some(AccountLocked))).is_some());
    }
}
