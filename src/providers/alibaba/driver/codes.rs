//! The codes of ECS's API reference (`RunInstances`, `CreateInstance`, and the calls that stop,
//! delete and tag) and of its gateway. A create that gets a code of any class but the first four is
//! taken to have made nothing, so a pattern must not reach beyond a documented family.

use crate::cloud::errors::Classes;
use crate::model::ErrorClass::*;

/// The key itself is no good, as opposed to lacking a permission.
pub const BAD_CREDENTIALS: &str = "InvalidAccessKey* InvalidSecurityToken* MissingSecurityToken \
    SignatureDoesNotMatch IncompleteSignature InvalidTimeStamp* Forbidden.AccessKey*";

pub const CLASSES: Classes = &[
    (
        OutcomeUnknown,
        "InternalError InternalError.* ServiceUnavailable ServiceUnavailable.* UnknownError \
         LastTokenProcessing IdempotentProcessing",
    ),
    (
        TokenMismatch,
        "IdempotentParameterMismatch IdempotenceParamNotMatch",
    ),
    (
        NotFound,
        "InvalidInstanceId.NotFound InvalidInstanceIds.NotFound InvalidInstance.NotFound \
         Forbidden.InstanceNotFound InvalidResourceId.NotFound",
    ),
    (
        DeleteBlocked,
        "InvalidOperation.DeletionProtection InstanceLockedForSecurity ChargeTypeViolation \
         InvalidOperation.EniLinked",
    ),
    // Something is between two states.
    (
        Busy,
        "IncorrectInstanceStatus IncorrectInstanceStatus.* IncorrectVSwitchStatus \
         IncorrectVpcStatus IncorrectDefaultVpcStatus IncorrectDedicatedHostStatus \
         IncorrectRecycleBinStatus InvalidDedicatedHostStatus.NotSupport \
         InvalidHpcClusterId.Creating InvalidSnapshotId.NotReady DefaultVswitch.Existed \
         NodeControllerUnavailable OperationConflict OperationDenied.CreatingConflict \
         SignatureNonceUsed DependencyViolation.SLBConfiguring DependencyViolation.RouteEntry \
         DiskError",
    ),
    // The VM that is being replaced may still hold the address.
    (
        Busy,
        "InvalidPrivateIpAddress.Duplicated InvalidIp.IpAssigned InvalidInnerIpAddress.Unusable \
         InvalidIPAddress.AlreadyUsed",
    ),
    (
        Capacity,
        "OperationDenied.NoStock OperationDenied.NoVlan OperationDenied.ResourceControl \
         ResourceNotAvailable QuotaExceeded.PrivateIpAddress InvalidVSwitchId.IpNotEnough \
         InvalidSpotPriceLimit.LowerThanPublicPrice",
    ),
    // The zone does not offer this now, though it may later.
    (
        Capacity,
        "Zone.NotOnSale Zone.NotOpen CategoryNotSupported OperationDenied.ZoneNotAllowed \
         OperationDenied.ZoneSystemCategoryNotMatch OperationDenied.CloudSSDNotSupported \
         InvalidVpcZone.NotSupported InvalidResourceType.NotSupported \
         InvalidInstanceType.ZoneNotSupported InvalidZoneId.NotSupportShareEncryptedImage",
    ),
    // Too many tags, however these read.
    (
        InvalidConfig,
        "QuotaExceed.Tags OperationDenied.QuotaExceed",
    ),
    (
        Quota,
        "QuotaExceed.* QuotaExceeded QuotaExceeded.* SecurityGroupInstanceLimitExceed",
    ),
    // Billing.
    (
        Quota,
        "Account.Arrearage InsufficientBalance InvalidAccountStatus.NotEnoughBalance \
         InvalidInstance.UnPaidOrder InstanceExpiredOrInArrears InvalidPayMethod \
         PaymentMethodNotFound OperationDenied.IllegalPaymentPolicy SecurityRisk.3DVerification",
    ),
    (Auth, BAD_CREDENTIALS),
    // The caller or its account lacks a permission. `Forbbiden` is ECS's spelling.
    (
        Auth,
        "Forbidden Forbbiden Forbidden.RAM Forbidden.RegionId Forbidden.RiskControl \
         Forbidden.SubUser Forbidden.Unauthorized NoPermission NoPermission.* AccessDenied \
         AccessDenied.* PermissionDenied.* AuthenticationFail AuthenticationFail.* \
         OperationDenied InvalidUser.PassRoleForbidden InvalidUser.Unauthorized \
         InvalidUserData.Forbidden InvalidInstanceType.ValueUnauthorized \
         InvalidSystemDiskCategory.ValueUnauthorized InvalidSpotAliUid InvalidSpotAuthorized \
         InvalidParameter.KMSKeyId.KMSUnauthorized InvalidParameter.KMSKeyId.CMKNotEnabled \
         InvalidOperation.NotInWhiteList UserNotInTheWhiteList RegionUnauthorized \
         RealNameAuthenticationError",
    ),
    // The request names something that does not exist.
    (
        InvalidConfig,
        "DeploymentSet.NotFound InvalidClusterId.NotFound InvalidDataDiskSnapshotId.NotFound \
         InvalidDedicatedHostId.NotFound InvalidHpcClusterId.NotFound InvalidImageId.NotFound \
         InvalidInstanceChargeType.NotFound InvalidInstanceType.NotFound \
         InvalidKeyPairName.NotFound InvalidLaunchTemplate.NotFound \
         InvalidLaunchTemplateVersion.NotFound InvalidMarketImage.NotFound \
         InvalidRamRole.NotFound InvalidRegionId.NotFound InvalidRelationResource.NotFound \
         InvalidResourceGroup.NotFound InvalidSecurityGroupId.NotFound InvalidSnapshotId.NotFound \
         InvalidVSwitchId.NotExist InvalidVSwitchId.NotFound InvalidZoneId.NotFound VpcNotFound",
    ),
    // A value, or a combination of values, that ECS never takes.
    (
        InvalidConfig,
        "CategoryViolation ChargeTypeViolation.PostPaidDedicatedHost DedicatedHostType.Unmatched \
         DeleteWithInstance.Conflict DependencyViolation.IoOptimized \
         DependencyViolation.WindowsInstance Duplicate.TagKey EncryptedOption.Conflict \
         EnterpriseGroupLimited.MutliGroupType HOSTNAME_ILLEGAL ImageNotSubscribed \
         ImageNotSupportCloudInit ImageNotSupportInstanceType ImageRemovedInMarket \
         InstanceDiskCategoryLimitExceed InstanceDiskNumLimitExceed \
         InstanceDiskNumber.LimitExceed InstanceType.Offline Invalid.PrivatePoolOptionsId \
         InvalidDeploymentOnHost InvalidDevice.InUse InvalidDisk.SystemDiskSize \
         InvalidDiskCategory.Mismatch InvalidDiskCategory.NotSupported InvalidDiskIds.NotPortable \
         InvalidDiskSize.TooSmall InvalidHpcClusterId.Necessary InvalidHpcClusterId.Unnecessary \
         InvalidHttpEndpoint.NotSupported InvalidHttpPutResponseHopLimit.NotSupported \
         InvalidHttpTokens.NotSupported InvalidInstanceChargeType.NotSupport \
         InvalidInstanceType.ElasticNetworkInterfaceNotSupported InvalidInstanceType.NotSupported \
         InvalidIp.Address InvalidIp.IpRepeated InvalidMarketImageChargeType.NotSupport \
         InvalidNetworkType.Mismatch InvalidNetworkType.MismatchRamRole \
         InvalidNetworkType.NotSupported InvalidOperation.ExceedInstanceTypeQueueNumber \
         InvalidOperation.Ipv4CountExceeded InvalidOperation.Ipv6CountExceeded \
         InvalidOperation.Ipv6NotSupport InvalidOperation.MaxEniQueueNumberExceeded \
         InvalidOperation.ResourceManagedByCloudProduct \
         InvalidOperation.VpcHasEnabledAdvancedNetworkFeature InvalidParam.Amount \
         InvalidParam.NetworkInterface InvalidParam.Tenancy InvalidParams.HostnameExceed \
         InvalidParams.InstanceNameExceed InvalidParamter InvalidPasswordParam.Mismatch \
         InvalidPeriod InvalidPeriod.ExceededDedicatedHost InvalidPrivateIpAddress \
         InvalidRamRole.NotEcsRole InvalidRegion.NotSupport InvalidResourceId.NotSupported \
         InvalidSecurityGroup.NotInDefaultVpc InvalidSecurityGroupId \
         InvalidSnapshotId.BasedSnapshotTooOld InvalidSnapshotId.NotDataDiskSnapshot \
         InvalidSpotDuration InvalidSpotInterruptionBehavior \
         InvalidSpotInterruptionBehavior.ClassicNetworkNotSupport \
         InvalidSpotInterruptionBehavior.LocalDiskNotSupport InvalidSpotParam.EmptyZoneID \
         InvalidSpotPrepaid InvalidSpotPriceLimit InvalidSpotStrategy InvalidSystemDiskSize \
         InvalidSystemDiskSize.ImageNotSupportResize InvalidSystemDiskSize.LessThanImageSize \
         InvalidSystemDiskSize.LessThanMinSize InvalidSystemDiskSize.MoreThanMaxSize \
         InvalidTag.Mismatch InvalidTagCount InvalidUserData.Base64FormatInvalid \
         InvalidUserData.NotSupported InvalidUserData.SizeExceeded InvalidVSwitch.Ipv6NotTurnOn \
         InvalidVSwitchId.IpInvalid InvalidVSwitchId.Necessary IoOptimized.NotSupported \
         JoinedGroupLimitExceed MaxEniIpv6IpsCountExceeded MissingParamter NumberExceed.Tags \
         OperationDenied.DiskTypeNotSupport OperationDenied.ImageNotValid \
         OperationDenied.InconsistentNetwork OperationDenied.InvalidNetworkType \
         OperationDenied.LocalDiskUnsupported OperationDenied.SnapshotNotAllowed \
         OperationDenied.SnapshotNotValid OperationDenied.SnapshotParamsNotValid \
         ResourcesNotInSameZone",
    ),
    // ECS gives these names only to the checks that it makes of a request's parameters.
    (
        InvalidConfig,
        "*.Malformed *.ValueNotSupported InvalidParameter InvalidParameter.* MissingParameter \
         MissingParameter.*",
    ),
];
