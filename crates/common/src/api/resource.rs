//! `kube::Resource` for a type whose kind k8s-openapi lacks, or is chosen at run time.

/// Takes the type, its scope, and the way from its `DynamicType` to `[group, version, kind, plural]`.
/// The type needs a field `metadata`. A generic type writes its own `impl` around `@methods`.
#[macro_export]
macro_rules! resource {
    ($type:ty, $scope:ident, |$of:tt: $dynamic:ty| $names:expr) => {
        impl kube::Resource for $type {
            type DynamicType = $dynamic;
            type Scope = kube::core::$scope;

            $crate::resource!(@methods $of, $names);
        }
    };
    (@methods $of:tt, $names:expr) => {
        $crate::resource!(@names $of, $names, group 0, version 1, kind 2, plural 3);

        fn meta(&self) -> &kube::core::ObjectMeta {
            &self.metadata
        }

        fn meta_mut(&mut self) -> &mut kube::core::ObjectMeta {
            &mut self.metadata
        }
    };
    (@names $of:tt, $names:expr, $($name:ident $index:literal),*) => {$(
        fn $name($of: &Self::DynamicType) -> std::borrow::Cow<'_, str> {
            let names = $names;
            names[$index].to_string().into()
        }
    )*};
}
