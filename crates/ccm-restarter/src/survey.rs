//! Finds the sources that a workload follows now, reads them, and reports those that are missing or refused.

use keyturn_common::followed::Workload;
use keyturn_common::references::{Source, SourceKind, Usages, consumed};

use crate::baseline::{Baseline, Survey, wanting};
use crate::pass::Pass;
use crate::scope::{Scope, follow_by_name, read_through_api, refusal};

impl Pass<'_> {
    /// Reads and compares the sources. `None` if there is nothing to follow.
    pub async fn survey(&mut self, before: &Baseline) -> kube::Result<Option<Survey>> {
        let (scope, sources) = (&self.entry.scope, &self.term.sources);
        let (always, unread, mut problems) = self.usages(before).await?;
        let searched = scope.if_matched.iter().filter(|(source, _)| !always.contains_key(source));
        let mut survey = Survey::default();
        for (source, usage) in always.iter().chain(searched).filter(|(it, _)| !scope.excluded.contains(it)) {
            let reading = sources.read(self.id, source).await?;
            let marks =
                reading.as_ref().map(|contents| &contents.reloader).filter(|_| self.term.settings.reloader);
            problems.extend(marks.iter().flat_map(|it| &it.problems).map(|it| format!("On {source}: {it}")));
            // One that has gone has no marks, and is followed if it was before.
            let matched = marks.map_or(before.contains_key(&source.to_string()), |marks| marks.matched);
            if (always.contains_key(source) || matched) && !marks.is_some_and(|marks| marks.ignored) {
                survey.add(before, source, usage, reading.as_deref());
                if reading.is_some_and(|contents| contents.requested) {
                    problems.extend(self.entry.reloads.problem(source, usage));
                }
            }
        }
        problems.dedup();
        self.memory.report.standing("BadAnnotation", problems);
        // A source that is known by a pattern, or through a configuration that has gone, can drop out of sight.
        let has_gone = |config: &Source| unread.contains(config) || survey.absent.contains(config);
        let config_gone = scope.vsphere_configs.iter().any(has_gone);
        survey.keep_departed(before, |source| {
            let was_named = config_gone && source.kind == SourceKind::Secret;
            !always.contains_key(source) && (was_named || scope.patterns.iter().any(|it| it.matches(source)))
        });
        sources
            .retain(self.id, |source| always.contains_key(source) || scope.if_matched.contains_key(source));

        let holds = survey.missing.iter().map(|what| format!("Restarts are held until {what} exists"));
        let unseen = survey
            .awaited
            .iter()
            .map(|what| format!("{what} does not exist, and is followed in case it comes"));
        self.memory.report.standing("SourceMissing", holds.chain(unseen));
        let follows_nothing = always.is_empty() && scope.if_matched.is_empty() && scope.patterns.is_empty();
        Ok((!follows_nothing).then_some(survey))
    }

    /// The sources that are followed now, those that other objects name included. Also the known
    /// configurations that were gone or broken just now, and so named nothing: they may be back by the next read. Last,
    /// what the workload asks for in vain.
    async fn usages(&self, before: &Baseline) -> kube::Result<(Usages, Vec<Source>, Vec<String>)> {
        let Scope { always, if_requested, patterns, vsphere_configs, problems, .. } = &self.entry.scope;
        let (term, mut problems) = (self.term, problems.clone());
        // To revoke a credential is to delete its Secret, and the baseline must outlast that.
        let was_requested =
            |source: &Source| before.get(&source.to_string()).is_some_and(|seen| seen.requested);
        let is_requested = |source: &Source| term.workloads.is_requested(source) || was_requested(source);
        let takes_all = term.settings.consumers && if_requested.keys().any(is_requested);
        let mut usages = if_requested.clone();
        usages.retain(|source, _| takes_all || is_requested(source));
        usages.extend(always.clone());

        for source in term.sources.matching(self.id, patterns).await? {
            follow_by_name(&mut usages, source);
        }
        let mut unread = Vec::new();
        for config in vsphere_configs {
            let reading = term.sources.read(self.id, config).await?;
            let is_broken = reading.as_ref().is_some_and(|contents| contents.is_broken_vsphere_config);
            if is_broken {
                problems.push(format!(
                    "{config} is not a valid vSphere configuration, so the Secrets that it names are not followed"
                ));
            }
            if (reading.is_none() || is_broken) && before.contains_key(&config.to_string()) {
                unread.push(config.clone());
            }
            for secret in reading.iter().flat_map(|contents| &contents.vsphere_secrets) {
                match refusal(&self.id.key.namespace, secret, term.settings) {
                    None => read_through_api(&mut usages, secret.clone()),
                    Some(refusal) => problems.push(refusal),
                }
            }
        }
        Ok((usages, unread, problems))
    }

    /// What a new pod would need and not find among the sources that are not followed. Until the next
    /// survey, a change of one wakes the workload.
    pub async fn missing_beside(
        &self,
        followed: &Baseline,
        workload: &Workload,
    ) -> kube::Result<Vec<String>> {
        let mut missing = Vec::new();
        for (source, usage) in consumed(workload.namespace(), workload.pod_spec()) {
            if usage.required && !followed.contains_key(&source.to_string()) {
                let reading = self.term.sources.read(self.id, &source).await?;
                missing.extend(wanting(&source, &usage, reading.as_deref(), None));
            }
        }
        Ok(missing)
    }
}
